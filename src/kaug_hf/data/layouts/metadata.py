"""An image folder with a table of file names and captions."""

from collections.abc import Iterator
from pathlib import Path

from kaug_hf.data.layouts.record import (
    FILE_COLUMNS,
    PhotoFinder,
    Record,
    caption_columns,
    captions_of,
    split_of,
)
from kaug_hf.data.tables import read_rows
from kaug_hf.errors import InputError


def read_metadata(path: Path, split: str = "train", need_captions: bool = True) -> Iterator[Record]:
    find = PhotoFinder(path)
    columns: set[str] = set()
    for row in read_rows(path, FILE_COLUMNS):
        columns.update(row)
        name, image = find(row.first(FILE_COLUMNS))
        yield Record(name, captions_of(row), image, row.where, split_of(row, split))
    has_captions = caption_columns(columns) or not need_captions
    for column, present in ("file_name", columns & set(FILE_COLUMNS)), ("caption", has_captions):
        if columns and not present:
            raise InputError(f"{path} has no {column} column, only {', '.join(sorted(columns))}; add one")
