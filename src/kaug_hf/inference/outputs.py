"""Where captions go. Nothing that is already there is replaced unless asked, so a rerun resumes."""

import errno
import hashlib
import io
import os
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout

from kaug_hf.data.layouts.record import spellings
from kaug_hf.errors import InputError
from kaug_hf.inference.row_formats import FORMATS, JsonLines, as_cell

_SECONDS_BETWEEN_REWRITES = 60
_LONGEST_ROW = 1 << 20


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")  # a file name that is not Unicode survives as escapes


def _key(name: str | Path) -> bytes:
    """The same for a photo and for its name as any format writes it. Links to one photo stay apart."""
    return _encode(as_cell(os.path.abspath(name)))  # noqa: PTH100


def _beside(path: Path, suffix: str) -> Path:
    """A hidden name that is short enough beside any name, and that a rerun after a kill uses again."""
    return path.with_name(f".kaug-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}{suffix}")


def replace_file(path: Path, parts: Iterable[str]) -> None:
    """Write a file whole or not at all."""
    partial = _beside(path, ".partial")
    try:
        partial.unlink(missing_ok=True)
        with partial.open("xb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            file.writelines(map(_encode, parts))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        if os.path.lexists(partial):
            partial.unlink()


class Output:
    """Standard output."""

    def needs(self, image: str) -> bool:
        return True

    def write(self, image: str, caption: str) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
            sys.stdout.reconfigure(encoding="utf-8")  # JSON Lines are, whatever the locale
        sys.stdout.write(_encode(JsonLines.line(image, caption)).decode())
        sys.stdout.flush()

    def close(self) -> None:
        return


class RowFile(Output):
    """Appends a row per photo. With `overwrite`, old rows change in place, a minute's worth at a time."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        kind = FORMATS.get(path.suffix.lower())
        if kind is None or path.is_dir():
            raise InputError(f"cannot write rows to {path}; give a file name that ends in .jsonl or .csv")
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path.resolve()
        self.overwrite = overwrite
        self.replacements: dict[bytes, str] = {}
        self.rewritten = time.monotonic()
        with ExitStack() as stack:
            lock = FileLock(_beside(self.path, ".lock"), timeout=0)
            try:
                lock.acquire()
            except Timeout as error:
                raise InputError(f"another run is writing {path}; let it finish, or stop it") from error
            stack.callback(Path(lock.lock_file).unlink, missing_ok=True)
            stack.callback(lock.release)
            if not (path.exists() and path.stat().st_size):
                replace_file(self.path, [kind.start])
            self.format = kind(self.path)
            if (tail := self._unended_line()) and self.format.is_cut(tail):
                self._drop(tail)
            self.done = {self._key_of_row(row.image) for row in self.format.rows() if row.image}
            self.held = stack.pop_all()

    def needs(self, image: str) -> bool:
        return self.overwrite or _key(image) not in self.done

    def write(self, image: str, caption: str) -> None:
        if _key(image) not in self.done:
            self._append(self.format.line(image, caption))
            return
        self.replacements[_key(image)] = caption
        if time.monotonic() - self.rewritten > _SECONDS_BETWEEN_REWRITES:
            self._rewrite()

    def close(self) -> None:
        with self.held:
            self._rewrite()

    def _key_of_row(self, image: str) -> bytes:
        """A relative name was written from this working folder, or perhaps from the file's own."""
        places = (place for name in spellings(image) for place in (name, self.path.parent / name))
        return _key(next(filter(os.path.lexists, places), image))

    def _unended_line(self) -> bytes:
        with self.path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - 1, 0))
            if file.read() in b"\r\n":
                return b""
            file.seek(max(size - _LONGEST_ROW, 0))
            return file.read().splitlines()[-1]

    def _drop(self, tail: bytes) -> None:
        """Remove a cut row, unless the file reads well with it: a cell of the user's may span lines."""
        try:
            *_, last = (None, *filter(lambda row: _encode(row.text).endswith(tail), self.format.rows()))
        except InputError:
            last = None
        if last is None or _encode(last.text) == tail:
            os.truncate(self.path, self.path.stat().st_size - len(tail))

    def _append(self, line: str) -> None:
        size = self.path.stat().st_size
        data = _encode(self.format.newline * bool(self._unended_line()) + line)
        try:
            with self.path.open("ab") as file:
                file.write(data)
        except OSError as error:  # a full disk takes part of a row
            os.truncate(self.path, size)
            raise OSError(error.errno, error.strerror, str(self.path)) from error

    def _rewrite(self) -> None:
        if self.replacements:
            replace_file(self.path, self._replaced())
        self.replacements.clear()
        self.rewritten = time.monotonic()

    def _replaced(self) -> Iterator[str]:
        yield "\ufeff" * self.format.start.startswith("\ufeff")
        written = set()
        for row in self.format.rows():
            if row.image is None or (key := self._key_of_row(row.image)) not in self.replacements:
                yield row.text
            elif key not in written:
                written.add(key)
                yield self.format.line(row.image, self.replacements[key], row.cells)


class Sidecars(Output):
    """Writes `photo.txt` beside `photo.jpg`."""

    def __init__(self, images: Iterable[str], overwrite: bool) -> None:
        self.overwrite = overwrite
        owners: dict[bytes, str] = {}
        clashes = [
            (first, image)
            for image in images
            if (first := owners.setdefault(_key(self._path(image)), image)) != image
        ]
        if clashes:
            (first, second), more = clashes[0], f", one of {len(clashes):,} clashes" * (len(clashes) > 1)
            raise InputError(
                f"{first} and {second} clash over {self._path(first).name}{more}; rename one, or use --output"
            )

    def needs(self, image: str) -> bool:
        return self.overwrite or not os.path.lexists(self._path(image))

    def write(self, image: str, caption: str) -> None:
        try:
            replace_file(self._path(image), [caption, "\n"])
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):  # the next photo would fare no better
                raise
            raise InputError(f"{error.filename}: {error.strerror}; mend that, or use --output") from error

    @staticmethod
    def _path(image: str) -> Path:
        return Path(image).with_suffix(".txt")
