"""Text files as people save them, and text as they type it."""

import gzip
import re
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from kaug_hf.data.limits import check_text
from kaug_hf.errors import InputError

CODE_FENCE = re.compile(r"```\w*")  # copied along with a table from a chat or a README
_CONTROLS = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\ufeff]")  # terminal colours, NULs and the like


@contextmanager
def open_text(
    path: Path, binary: bool = False, newline: str | None = None, errors: str = "strict"
) -> Iterator[IO[Any]]:
    """A UTF-8 file, gzipped or not, whose errors name the cause."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with (
            opener(path, "rb")
            if binary
            else opener(path, "rt", encoding="utf-8-sig", newline=newline, errors=errors) as file
        ):
            yield file
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text; save it as UTF-8 (in Excel, "CSV UTF-8")') from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: damaged gzip file ({error}); download it again") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from error


def read_lines(path: str | Path) -> Iterator[tuple[int, str]]:
    """Yield `(line number, stripped text)` for each line that is not blank."""
    path = Path(path)
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if "\0" in line:
                raise InputError(f"{path} is not UTF-8 text; save it as UTF-8")
            text = line.lstrip("\ufeff").strip()  # joined files keep their byte-order marks
            if text and not CODE_FENCE.fullmatch(text):
                yield number, text


def clean_text(text: str, where: str = "a text") -> str:
    """One spelling for text that looks the same: composed accents, single spaces and no control codes."""
    check_text(text, where)
    return " ".join(unicodedata.normalize("NFC", _CONTROLS.sub("", text)).split())


def printable(text: str) -> str:
    """One line that a terminal shows rather than obeys."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)
