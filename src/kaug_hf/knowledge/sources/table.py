"""CSV, TSV or JSON rows with `text`, and optionally `type`, `aliases` and `photos`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kaug_hf.data.folders import find_images
from kaug_hf.data.layouts.record import posix_name
from kaug_hf.data.skipped import Skipped
from kaug_hf.data.tables import Row, as_list, read_rows
from kaug_hf.data.text import clean_text
from kaug_hf.errors import InputError
from kaug_hf.knowledge.entry import Entry

PHOTO_COLUMNS = ("photos", "photo", "images", "image")


def read_table(path: Path) -> Iterator[Entry]:
    skipped = Skipped()
    for row in read_rows(path, ["text"]):
        if "text" not in row:
            raise InputError(f'{row.where} has no "text", only {", ".join(row) or "nothing"}; add one')
        if not (text := clean_text(_text(row["text"], row), row.where)):
            skipped.add("with no text", row.where)
            continue
        aliases = [
            clean_text(alias, row.where)
            for value in as_list(row.first(("aliases", "alias")))
            for alias in re.split("[,;|]", _text(value, row))
        ]
        kind = _text(row.get("type"), row).lower() or "text"
        yield Entry(text, kind, tuple(filter(None, aliases)), _photos(row, path.absolute().parent))
    skipped.log(path)


def _text(value: Any, row: Row) -> str:
    if isinstance(value, dict | list):
        raise InputError(f"{row.where}: expected text, not {value!r:.40}; write one entry a row")
    return "".join(map(str, as_list([value]))).strip()


def _photos(row: Row, folder: Path) -> tuple[Path, ...]:
    names = [
        posix_name(name)
        for value in as_list(row.first(PHOTO_COLUMNS))
        for name in re.split("[;|]", _text(value, row))
    ]
    paths = [folder / name for name in names if name]
    try:
        return tuple(find_images(paths)) if paths else ()
    except InputError as error:
        raise InputError(f"{row.where}: {error}") from error
