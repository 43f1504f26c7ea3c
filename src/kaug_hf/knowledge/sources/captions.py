"""A captioned dataset's training captions. Held-out captions would leak the answers."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from kaug_hf.data.captions import split_captions
from kaug_hf.data.layouts import json_layout
from kaug_hf.data.layouts.flickr8k import is_token_file
from kaug_hf.data.layouts.record import FILE_COLUMNS, caption_columns
from kaug_hf.data.tables import TABLE_SUFFIXES, column_name, format_of, read_rows
from kaug_hf.data.text import read_lines
from kaug_hf.errors import InputError
from kaug_hf.knowledge.entry import Entry
from kaug_hf.knowledge.sources.table import PHOTO_COLUMNS


def caption_entries(dataset: Any) -> Iterator[Entry]:
    """The captions in one split from `load_captions`, or in the `train` split of its whole result."""
    if isinstance(dataset, dict):
        if "train" not in dataset:
            raise InputError(f"the dataset has no training split, only {', '.join(dataset)}; give one")
        dataset = dataset["train"]
    rows = dataset.select_columns(["image_id", "captions"])
    return _entries((row["image_id"], row["captions"]) for row in rows)


def read_captions(source: str | Path) -> Iterator[Entry]:
    return _entries(split_captions(source, "train"))


def is_caption_file(path: Path) -> bool:
    """Whether a file describes photos, rather than listing entries."""
    if is_token_file(path) or format_of(path) == ".parquet" or json_layout(path):
        return True
    if format_of(path) not in TABLE_SUFFIXES:
        _, header = next(read_lines(path), (0, ""))
        return [column_name(cell) for cell in header.split(",")] == ["image", "caption"]
    columns = set(next(read_rows(path, ("text", *FILE_COLUMNS)), ()))
    if "text" in columns:  # beside `text`, an `image` is an example photo
        columns -= set(PHOTO_COLUMNS)
    return bool(columns & set(FILE_COLUMNS) and caption_columns(columns))


def _entries(images: Iterable[tuple[str, list[str]]]) -> Iterator[Entry]:
    for image_id, captions in images:
        for caption in captions:
            yield Entry(caption, "caption", source_image=image_id)
