"""Where captions go. Nothing that is already there is replaced unless asked, so a rerun resumes."""

import json
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from kaug_hf.data.tables import read_lines
from kaug_hf.errors import InputError


def _line(image: Path, caption: str) -> str:
    line = json.dumps({"image": str(image), "caption": caption}, ensure_ascii=False)
    # A file name that is not valid Unicode survives as escapes.
    return line.encode("utf-8", "backslashreplace").decode() + "\n"


def _is_cut_row(line: bytes) -> bool:
    """Whether this is the start of one of our rows, cut short by a kill."""
    return bool(line) and b'{"image": "'.startswith(line[:11]) and not line.rstrip().endswith(b"}")


def _replace(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


class Output:
    """Standard output."""

    def needs(self, image: Path) -> bool:
        return True

    def write(self, image: Path, caption: str) -> None:
        sys.stdout.write(_line(image, caption))
        sys.stdout.flush()

    def close(self) -> None:
        return


class JsonLines(Output):
    """Appends a row per photo. An old row goes only once its replacement is on disk."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        if path.suffix.lower() not in (".jsonl", ".ndjson") or path.is_dir():
            raise InputError(f"the output {path} is not a JSON Lines file; give a name that ends in .jsonl")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self.path = path
        content = path.read_bytes()
        tail = content.rpartition(b"\n")[2]
        if _is_cut_row(tail):
            os.truncate(path, len(content) - len(tail))
        captioned = {image for image, _ in self._rows()}
        self.done = set() if overwrite else captioned
        if tail and not _is_cut_row(tail):
            self._append("\n")

    def needs(self, image: Path) -> bool:
        return os.path.abspath(image) not in self.done  # noqa: PTH100 (links to one photo stay apart)

    def write(self, image: Path, caption: str) -> None:
        self._append(_line(image, caption))

    def close(self) -> None:
        rows = list(self._rows())
        if len(newest := dict(rows)) < len(rows):
            _replace(self.path, "".join(f"{line}\n" for line in newest.values()))

    def _rows(self) -> Iterator[tuple[str, str]]:
        for number, line in read_lines(self.path):
            try:
                row = json.loads(line)
                image, _ = os.path.abspath(row["image"]), row["caption"]  # noqa: PTH100
            except (ValueError, KeyError, TypeError) as error:
                raise InputError(
                    f"{self.path}, line {number} is not a caption row; mend it, or choose another output"
                ) from error
            yield image, line

    def _append(self, text: str) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(text)


class Sidecars(Output):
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
