"""Where captions go. Nothing that is already there is replaced unless asked, so a rerun resumes."""

import json
import os
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kaug_hf.data.tables import read_rows
from kaug_hf.errors import InputError


def _line(row: dict[str, Any]) -> str:
    line = json.dumps(row, ensure_ascii=False)
    # A file name that is not valid Unicode survives as escapes.
    return line.encode("utf-8", "backslashreplace").decode() + "\n"


def _replace(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


class Printed:
    def needs(self, image: Path) -> bool:
        return True

    def write(self, image: Path, caption: str) -> None:
        sys.stdout.write(_line({"image": str(image), "caption": caption}))
        sys.stdout.flush()


class JsonLines:
    """Appends a row per photo. With `overwrite`, the rows of these photos are dropped first."""

    def __init__(self, path: Path, images: Iterable[Path], overwrite: bool) -> None:
        if path.suffix.lower() not in (".jsonl", ".ndjson") or path.is_dir():
            raise InputError(f"the output {path} is not a JSON Lines file; give a name that ends in .jsonl")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self.path = path
        self._drop_cut_row()
        content = path.read_bytes()
        rows = list(read_rows(path)) if content.strip() else []
        if stranger := next((row for row in rows if not {"image", "caption"} <= row.keys()), None):
            raise InputError(f"{stranger.where} is not a caption row; choose another output file")
        if content and not content.endswith(b"\n"):
            self._append("\n")
        self.done = {os.path.realpath(row["image"]) for row in rows}
        if overwrite and (again := self.done & set(map(os.path.realpath, images))):
            _replace(path, "".join(_line(r) for r in rows if os.path.realpath(r["image"]) not in again))
            self.done -= again

    def _drop_cut_row(self) -> None:
        """A kill may have cut the last row short."""
        with self.path.open("rb+") as file:
            content = file.read()
            tail = content.rpartition(b"\n")[2]
            try:
                json.loads(tail)
            except ValueError:
                if tail and b'{"image": "'.startswith(tail[:11]):
                    file.truncate(len(content) - len(tail))

    def needs(self, image: Path) -> bool:
        return os.path.realpath(image) not in self.done

    def write(self, image: Path, caption: str) -> None:
        self._append(_line({"image": str(image), "caption": caption}))

    def _append(self, text: str) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(text)


class Sidecars:
    """Writes `photo.txt` beside `photo.jpg`."""

    def __init__(self, images: Iterable[Path], overwrite: bool) -> None:
        self.overwrite = overwrite
        owners = defaultdict(list)
        for image in images:
            owners[image.with_suffix(".txt")].append(image)
        for sidecar, photos in owners.items():
            if len(photos) > 1:
                raise InputError(f"{photos[0]} and {photos[1]} clash over {sidecar.name}; rename one")

    def needs(self, image: Path) -> bool:
        return self.overwrite or not image.with_suffix(".txt").exists()

    def write(self, image: Path, caption: str) -> None:
        _replace(image.with_suffix(".txt"), caption + "\n")


Output = Printed | JsonLines | Sidecars
