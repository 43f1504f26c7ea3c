"""A run's output folder: whose it is, where it stopped, and replacing its model safely."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from transformers import TrainerState
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR
from transformers.utils import CONFIG_NAME, SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME

from kaug_hf import distributed
from kaug_hf.errors import InputError, first_line
from kaug_hf.hub.files import read_json

RUN_FILE = "run.json"
FROZEN_WEIGHTS = "frozen.safetensors"
_UNFINISHED = ".unfinished"


def claim(folder: Path, identity: dict[str, Any]) -> None:
    """Take the folder for this run, unless it holds the work of a different one."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; give --output-dir a folder")
    if (folder / CONFIG_NAME).exists() or any(folder.glob(f"{PREFIX_CHECKPOINT_DIR}-*")):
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
    return all(distributed.gather((folder / CONFIG_NAME).exists() and not (folder / _UNFINISHED).exists()))


def last_checkpoint(folder: Path) -> tuple[Path, TrainerState] | None:
    """The newest whole step checkpoint. `Trainer` writes its state file last, so a cut one has none."""
    whole = []
    for file in folder.glob(f"{PREFIX_CHECKPOINT_DIR}-*/trainer_state.json"):
        try:
            whole.append((file.parent, TrainerState.load_from_json(str(file))))
        except ValueError:
            continue
    return max(whole, key=lambda found: found[1].global_step, default=None)


@contextmanager
def naming_failure(folder: Path, *others: type[Exception]) -> Iterator[None]:
    failures: tuple[type[Exception], ...] = (OSError, SafetensorError, *others)
    try:
        yield
    except failures as error:
        raise InputError(
            f"cannot write to {folder} ({first_line(error)}); make room, then repeat the command to resume"
        ) from error


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` once they are all written."""
    with naming_failure(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".saving-") as staging:
            yield Path(staging)
            files = [file for file in Path(staging).rglob("*") if file.is_file()]
            # The config goes last, so that a folder with one is always whole.
            for file in sorted(files, key=lambda file: file.name == CONFIG_NAME):
                target = folder / file.relative_to(staging)
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)


def link_frozen(frozen: Path, folder: Path) -> None:
    """Make a step checkpoint load like any other, with a hard link in place of a copy of what is frozen."""
    try:
        os.link(frozen, folder / FROZEN_WEIGHTS)
    except OSError:  # exFAT and mounted buckets have no links
        shutil.copyfile(frozen, folder / FROZEN_WEIGHTS)
    files: dict[str, str] = {}
    for file in (FROZEN_WEIGHTS, SAFE_WEIGHTS_NAME):
        with safe_open(folder / file, "pt") as tensors:
            files |= dict.fromkeys(tensors.keys(), file)
    config = read_json(folder / CONFIG_NAME) | {"transformers_weights": SAFE_WEIGHTS_INDEX_NAME}
    for name, content in (
        (SAFE_WEIGHTS_INDEX_NAME, {"metadata": {}, "weight_map": files}),
        (CONFIG_NAME, config),
    ):
        (folder / name).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
