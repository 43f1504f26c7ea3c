"""Conversations about photos: LLaVA's JSON, chat-format datasets, and tables of questions and answers."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from kaug_hf.data.folders import is_visible
from kaug_hf.data.images import as_image
from kaug_hf.data.layouts import check_splits, is_hub_dataset, split_in_name
from kaug_hf.data.layouts.hub import load_splits
from kaug_hf.data.layouts.record import PhotoFinder, split_named, split_of
from kaug_hf.data.skipped import Skipped
from kaug_hf.data.tables import TABLE_SUFFIXES, Row, column_name, format_of, read_rows
from kaug_hf.data.turns import FIRST_COLUMNS, MARKER, Turn, is_conversation, read_turns
from kaug_hf.errors import InputError


class Photo(NamedTuple):
    """`key` is the same wherever a dataset repeats a photo, and `read` gives what `open_image` takes."""

    key: str
    name: str
    read: Callable[[], dict[str, Any]]


class Conversation(NamedTuple):
    """It ends with an answer. `weight` is a factor on its loss."""

    photos: tuple[Photo, ...]
    turns: tuple[Turn, ...]
    is_caption: bool = False
    weight: float = 1.0


# A row, its split, and what turns one of its image cells into a photo.
_Rows = Iterator[tuple[Row, str | None, Callable[[int, Any], Photo | None]]]


def load_conversations(source: str | Path) -> dict[str, list[Conversation]] | None:
    """Each split's conversations, or None if the source holds something else, such as captions.

    Rows with a missing photo or no answer are logged and left out.
    """
    rows = _open(source)
    if rows is None:
        return None
    splits: dict[str, list[Conversation]] = {}
    skipped = Skipped()
    for row, split, find in rows:
        turns, cells = read_turns(row)
        photos = [find(place, cell) for place, cell in enumerate(cells)]
        if not turns:
            skipped.add("with no answer", row.where)
        elif Turn("user", "") in turns:
            skipped.add("with an empty question", row.where)
        elif None in photos:
            skipped.add("with a missing photo", f"{cells[photos.index(None)]!s:.80} ({row.where})")
        elif (marked := sum(turn.images for turn in turns)) > len(photos):
            skipped.add(f"with more {MARKER} marks than photos", row.where)
        elif split:
            is_caption = turns[:-1] == [Turn("user", "", 1)]  # a photo alone asks for its caption
            first = next(index for index, turn in enumerate(turns) if turn.role == "user")
            turns[first] = turns[first]._replace(images=turns[first].images + len(photos) - marked)
            conversation = Conversation(tuple(filter(None, photos)), tuple(turns), is_caption)
            splits.setdefault(split_of(row, split), []).append(conversation)
    if not any(one.photos for group in splits.values() for one in group):
        found = ", and ".join(skipped.describe()) or "no row has an `image`"
        raise InputError(f"{source} has no conversation about a photo ({found}); check the file names")
    skipped.log(source)
    return splits


def _open(source: str | Path) -> _Rows | None:
    path = Path(source).expanduser()
    files = sorted(filter(lambda file: is_visible(file.name), path.iterdir())) if path.is_dir() else [path]
    if files := [file for file in files if file.is_file() and _holds_conversations(file)]:
        return (item for file in check_splits(files) for item in _file_rows(file))
    if is_hub_dataset(source):
        splits = load_splits(source)
        if all(is_conversation(map(column_name, one.column_names)) for one in splits.values()):
            return _dataset_rows(splits, source)
    return None


def _holds_conversations(file: Path) -> bool:
    with suppress(InputError):  # the caption reader will say what is wrong with it
        return format_of(file) in TABLE_SUFFIXES and is_conversation(next(read_rows(file, FIRST_COLUMNS), ()))
    return False


def _file_rows(file: Path) -> _Rows:
    find = cache(PhotoFinder(file))

    def photo(_: int, cell: Any) -> Photo | None:
        name, path = find(str(cell.get("path") if isinstance(cell, dict) else cell).removeprefix("file://"))
        return Photo(path, name, partial(dict, path=path)) if path else None

    return ((row, split_in_name(file) or "train", photo) for row in read_rows(file, FIRST_COLUMNS))


def _dataset_rows(splits: dict[str, Any], source: str | Path) -> _Rows:
    for split, dataset in splits.items():
        for index, cells in enumerate(dataset):
            row = Row(cells, f"{source}, {split} row {index}")
            yield row, split_named(split), partial(_embedded_photo, dataset, index)


def _embedded_photo(dataset: Any, index: int, place: int, cell: Any) -> Photo | None:
    cell = as_image(cell)
    if cell.get("bytes"):
        key = hashlib.sha256(cell["bytes"]).hexdigest()
        return Photo(key, cell.get("path") or key, partial(_read_embedded, dataset, index, place))
    path = cell.get("path")
    return Photo(path, path, partial(dict, path=path)) if path and Path(path).is_file() else None


def _read_embedded(dataset: Any, index: int, place: int) -> dict[str, Any]:
    return as_image(read_turns(Row(dataset[index], ""))[1][place])
