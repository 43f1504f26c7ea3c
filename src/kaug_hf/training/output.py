"""A run's output folder: whose it is, where it stopped, and replacing its model safely."""

import json
import shutil
from pathlib import Path
from typing import Any

from transformers import TrainerState
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from kaug_hf.errors import InputError
from kaug_hf.hub.files import read_json

RUN_FILE = "run.json"


def claim(folder: Path, identity: dict[str, Any]) -> None:
    """Take the folder for this run, unless it holds the work of a different one."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; give --output-dir a folder")
    if (folder / "config.json").exists() or any(folder.glob(f"{PREFIX_CHECKPOINT_DIR}-*")):
        if not (folder / RUN_FILE).exists():
            raise InputError(f"{folder} already holds a model; choose another --output-dir")
        earlier = read_json(folder / RUN_FILE)
        if changed := [name for name, value in identity.items() if earlier.get(name) != value]:
            raise InputError(
                f"{folder} holds a run that differs in {', '.join(changed)}; "
                "repeat its command to resume it, or choose another --output-dir"
            )
    else:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / RUN_FILE).write_text(json.dumps(identity, indent=2) + "\n", encoding="utf-8")
        except OSError as error:
            raise InputError(f"{folder}: {error.strerror}; choose another --output-dir") from error
    for leftover in folder.glob(".saving-*"):
        shutil.rmtree(leftover)


def last_checkpoint(folder: Path) -> tuple[Path, TrainerState] | None:
    """The newest whole step checkpoint. `Trainer` writes its state file last, so a cut one has none."""
    whole = []
    for file in folder.glob(f"{PREFIX_CHECKPOINT_DIR}-*/trainer_state.json"):
        try:
            whole.append((file.parent, TrainerState.load_from_json(str(file))))
        except ValueError:
            continue
    return max(whole, key=lambda found: found[1].global_step, default=None)


def move_into(source: Path, folder: Path) -> None:
    """Rename every file into place, the config last: a folder with a config is then always whole."""
    files = [file for file in source.rglob("*") if file.is_file()]
    for file in sorted(files, key=lambda file: file.name == "config.json"):
        target = folder / file.relative_to(source)
        target.parent.mkdir(exist_ok=True)
        file.replace(target)
