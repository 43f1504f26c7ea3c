"""A run's output folder: whose it is, where it stopped, and replacing its model safely."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers import TrainerState
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from kaug_hf import distributed
from kaug_hf.errors import InputError
from kaug_hf.hub.files import read_json

RUN_FILE = "run.json"
_UNFINISHED = ".unfinished"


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
    elif not distributed.rank():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / RUN_FILE).write_text(json.dumps(identity, indent=2) + "\n", encoding="utf-8")
        except OSError as error:
            raise InputError(f"{folder}: {error.strerror}; choose another --output-dir") from error
    if not distributed.rank():
        for leftover in [*folder.glob(".saving-*"), *folder.glob("*/.saving-*")]:
            shutil.rmtree(leftover)


@contextmanager
def unfinished(folder: Path) -> Iterator[None]:
    """Mark the folder until the block ends: a kill may come between the last step and the last save."""
    (folder / _UNFINISHED).touch()
    yield
    distributed.wait()
    (folder / _UNFINISHED).unlink(missing_ok=True)


def is_finished(folder: Path) -> bool:
    """Every process must ask together."""
    return all(distributed.gather((folder / "config.json").exists() and not (folder / _UNFINISHED).exists()))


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
        target.parent.mkdir(parents=True, exist_ok=True)
        file.replace(target)
