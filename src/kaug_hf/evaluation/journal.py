"""A run's folder. Predictions are written as they come, so a rerun does only what is missing."""

import json
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import cached_assets_path

from kaug_hf import distributed
from kaug_hf.data.digests import settings_digest
from kaug_hf.data.tables import read_rows
from kaug_hf.errors import InputError
from kaug_hf.evaluation.benchmark import Item, Run, write_json, write_rows
from kaug_hf.hub.files import read_json

SETTINGS, PREDICTIONS, RESULT, SUBMISSION = "kaug_run.json", "predictions.jsonl", "result.json", "submission"
GRADES = "grades.json"
_JUDGE = ("judge", "judge_prompt")
_PARTS = "predictions.part*.jsonl"
# The same model and data may go by other names.
_NAMES = ("model", "knowledge", "dataset", "version")


class Journal:
    """Rows by id. Each process appends to a file of its own, and `close` joins them.

    Args:
        folder: Without one, the rows are kept in the cache until `discard`.
        settings: What the rows depend on. A folder with rows made otherwise is refused.
    """

    def __init__(self, folder: Path | None, settings: dict[str, Any]) -> None:
        identity = {name: value for name, value in settings.items() if name not in _NAMES}
        self.is_kept = folder is not None
        self.folder = folder or cached_assets_path("kaug_hf", "runs") / fingerprint(identity)
        self.settings = settings
        is_ours = (self.folder / SETTINGS).is_file()
        self.rows = {row["id"]: row for row in _rows(self.folder)} if is_ours else {}
        taken = [name for name in (PREDICTIONS, RESULT, GRADES, SUBMISSION) if (self.folder / name).exists()]
        if self.rows:
            earlier = read_json(self.folder / SETTINGS)
            if changed := [name for name, value in identity.items() if earlier.get(name) != value]:
                raise InputError(f"{folder} holds a run with another {changed[0]}; give a new --output")
        elif taken and not is_ours:
            raise InputError(f"{self.folder} has a {taken[0]} of its own; give a new --output")
        distributed.wait()
        self.folder.mkdir(parents=True, exist_ok=True)
        if not distributed.rank():
            write_json(self.folder / SETTINGS, settings)

    def add(self, rows: list[dict[str, Any]]) -> None:
        # A twin of this run may have finished and discarded it.
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / _PARTS.replace("*", str(distributed.rank()))).open("a+b") as file:
            # A kill may have cut the last line short.
            if file.tell() and (file.seek(-1, 2), file.read(1))[1] != b"\n":
                file.write(b"\n")
            file.write("".join(f"{json.dumps(row)}\n" for row in rows).encode())

    def close(self, items: list[Item], finished: dict[str, dict[str, Any]]) -> Run:
        """On the first process, given every process's rows. Returns all that the folder now holds."""
        rows = self.rows | finished
        self.folder.mkdir(parents=True, exist_ok=True)
        write_rows(self.folder / PREDICTIONS, (rows[item.id] for item in items if item.id in rows))
        for part in self.folder.glob(_PARTS):
            part.unlink()
        return read_run(self.folder)

    def has_more(self, finished: dict[str, dict[str, Any]]) -> bool:
        """Whether an earlier call answered all of these, and others."""
        return finished.keys() < self.rows.keys()

    def save_grades(self, run: Run) -> None:
        """Beside what the same judge said of other answers."""
        judge = {name: run.record[name] for name in _JUDGE}
        earlier = _read_grades(self.folder)
        replies = earlier["replies"] if judge.items() <= earlier.items() else {}
        replies |= {
            _graded(item, answer): run.grades[item.id]
            for item, answer in run.answered
            if item.id in run.grades
        }
        write_json(self.folder / GRADES, judge | {"replies": replies})

    def discard(self) -> None:
        if not self.is_kept:
            shutil.rmtree(self.folder, ignore_errors=True)


def fingerprint(value: Any) -> str:
    return settings_digest(value)[:16]


def as_row(item: Item, key: str, answer: dict[str, str]) -> dict[str, Any]:
    """All that scoring needs. `key` stands for the photo's bytes and the prompt."""
    known = {name: value for name, value in vars(item).items() if name != "photo"}
    return {**known, "groups": list(item.groups), **answer, "key": key}


def run_folder(path: Path) -> Path | None:
    folder = path.parent if path.name == PREDICTIONS else path
    return folder if (folder / SETTINGS).is_file() else None


def read_run(folder: Path) -> Run:
    rows = {row["id"]: row for row in _rows(folder)}
    items = [
        Item(name, row["image"], row["question"], row["truth"], tuple(row["groups"]), row["official_id"])
        for name, row in rows.items()
    ]
    run = Run(items, {name: row["prediction"] for name, row in rows.items()}, read_json(folder / SETTINGS))
    if graded := _read_grades(folder):
        found = {item.id: graded["replies"].get(_graded(item, answer)) for item, answer in run.answered}
        run.grades = {name: replies for name, replies in found.items() if replies}
        run.record |= {name: graded[name] for name in _JUDGE}
    return run


def _read_grades(folder: Path) -> dict[str, Any]:
    return read_json(folder / GRADES) if (folder / GRADES).is_file() else {}


def _graded(item: Item, answer: str) -> str:
    """A grade holds only while the answer and its key are the same."""
    return f"{item.id} {fingerprint([item.truth, answer])}"


def _rows(folder: Path) -> Iterable[dict[str, Any]]:
    if (folder / PREDICTIONS).is_file():
        for row in read_rows(folder / PREDICTIONS):
            if lacking := [name for name in as_row(Item("", ""), "", {"prediction": ""}) if name not in row]:
                raise InputError(f"{row.where} has no {lacking[0]}; mend the row or remove it")
            yield row
    for part in sorted(folder.glob(_PARTS)):
        for line in part.read_bytes().splitlines():
            with suppress(ValueError):  # cut short by a kill, so it is answered again
                yield json.loads(line)
