"""Conversations about photos: LLaVA's JSON, chat-format datasets, and tables of questions and answers."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from kaug_hf.data.images import is_visible
from kaug_hf.data.layouts import has_parquet, is_hub_id, split_in_name
from kaug_hf.data.layouts.hub import load_splits
from kaug_hf.data.layouts.record import FILE_COLUMNS, PhotoFinder, split_named, split_of
from kaug_hf.data.limits import check_text
from kaug_hf.data.skipped import Skipped
from kaug_hf.data.tables import TABLE_SUFFIXES, Row, as_list, clean_text, column_name, format_of, read_rows
from kaug_hf.errors import InputError

_CHAT_COLUMNS = ("conversations", "conversation", "messages", "texts")
_PAIRS = (("question", "answer"), ("prompt", "completion"), ("user", "assistant"))
_ROLES = {"human": "user", "user": "user", "gpt": "assistant", "assistant": "assistant", "system": "system"}
_MARKER = "<image>"


class Photo(NamedTuple):
    """`key` is the same wherever a dataset repeats a photo, and `read` gives what `open_image` takes."""

    key: str
    name: str
    read: Callable[[], dict[str, Any]]


class Turn(NamedTuple):
    role: str
    text: str
    images: int = 0  # that come before the text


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
        turns, cells = _turns(row)
        photos = [find(place, cell) for place, cell in enumerate(cells)]
        if not turns:
            skipped.add("with no answer", row.where)
        elif Turn("user", "") in turns:
            skipped.add("with an empty question", row.where)
        elif None in photos:
            skipped.add("with a missing photo", f"{cells[photos.index(None)]!s:.80} ({row.where})")
        elif (marked := sum(turn.images for turn in turns)) > len(photos):
            skipped.add(f"with more {_MARKER} marks than photos", row.where)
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
        if len(files) > 1 and not all(map(split_in_name, files)):
            names = " and ".join(file.name for file in files)
            raise InputError(f"{path} holds both {names}; give the path of the one to read")
        return (item for file in files for item in _file_rows(file))
    is_parquet = has_parquet(path) or format_of(path) == ".parquet"
    if is_parquet if path.exists() else is_hub_id(str(source)):
        splits = load_splits(path if path.exists() else path.as_posix())
        if all(_is_conversation(map(column_name, one.column_names)) for one in splits.values()):
            return _dataset_rows(splits, source)
    return None


def _is_conversation(columns: Any) -> bool:
    names = set(columns)
    return not names.isdisjoint(_CHAT_COLUMNS) or any(names.issuperset(pair) for pair in _PAIRS)


def _read_table(file: Path) -> Iterator[Row]:
    return read_rows(file, (*_CHAT_COLUMNS, *(asked for asked, _ in _PAIRS)))


def _holds_conversations(file: Path) -> bool:
    with suppress(InputError):  # the caption reader will say what is wrong with it
        return format_of(file) in TABLE_SUFFIXES and _is_conversation(next(_read_table(file), ()))
    return False


def _file_rows(file: Path) -> _Rows:
    find = cache(PhotoFinder(file))

    def photo(_: int, cell: Any) -> Photo | None:
        name, path = find(str(cell.get("path") if isinstance(cell, dict) else cell).removeprefix("file://"))
        return Photo(path, name, partial(dict, path=path)) if path else None

    return ((row, split_in_name(file) or "train", photo) for row in _read_table(file))


def _dataset_rows(splits: dict[str, Any], source: str | Path) -> _Rows:
    for split, dataset in splits.items():
        _leave_encoded(dataset.info.features)
        for index, cells in enumerate(dataset):
            row = Row(cells, f"{source}, {split} row {index}")
            yield row, split_named(split), partial(_embedded_photo, dataset, index)


def _leave_encoded(feature: Any) -> None:
    """Chat datasets keep their photos in lists and within messages."""
    if isinstance(feature, dict):
        for inner in feature.values():
            _leave_encoded(inner)
    elif hasattr(feature, "feature"):
        _leave_encoded(feature.feature)
    elif type(feature).__name__ == "Image":
        feature.decode = False


def _embedded_photo(dataset: Any, index: int, place: int, cell: Any) -> Photo | None:
    cell = _as_image(cell)
    if cell.get("bytes"):
        key = hashlib.sha256(cell["bytes"]).hexdigest()
        return Photo(key, cell.get("path") or key, partial(_read_embedded, dataset, index, place))
    path = cell.get("path")
    return Photo(path, path, partial(dict, path=path)) if path and Path(path).is_file() else None


def _read_embedded(dataset: Any, index: int, place: int) -> dict[str, Any]:
    return _as_image(_turns(Row(dataset[index], ""))[1][place])


def _as_image(cell: Any) -> dict[str, Any]:
    return cell if isinstance(cell, dict) else {"bytes" if isinstance(cell, bytes) else "path": cell}


def _turns(row: Row) -> tuple[list[Turn], list[Any]]:
    """The turns up to the last answer, and the image cells: those within the turns, or else the row's."""
    turns, cells = [], []
    for role, content in _messages(row):
        text, images = "", 0
        for part in content if isinstance(content, list) else [content]:
            if not isinstance(part, dict):
                text += "" if part is None else str(part)
            elif part.get("type", "text") == "text":
                text += f"\n{part.get('text') or ''}"
            elif part["type"] in ("image", "image_url"):
                images += 1
                cell = next(filter(None, map(part.get, ("image", "path", "url", "image_url"))), None)
                cells += [cell.get("url", cell) if isinstance(cell, dict) else cell] if cell else []
            else:
                raise InputError(f"{row.where}: a message holds {part['type']}; KAug reads images and text")
        if role == "user" and not images:
            # As in LLaVA's training, the image moves to the front of its turn.
            text, images = re.subn(rf"{_MARKER}\n?", "", text)
        turns.append(Turn(role, _clean(text, f"{row.where}: a message"), images))
    # A greeting before the first question answers nothing.
    asked = next((index for index, turn in enumerate(turns) if turn.role == "user"), len(turns))
    turns[:asked] = [turn for turn in turns[:asked] if turn.role == "system"]
    while turns and not (turns[-1].role == "assistant" and turns[-1].text):
        turns.pop()
    return turns, cells or as_list(row.first(("images", *FILE_COLUMNS)))


def _clean(text: str, where: str) -> str:
    """As a caption is cleaned, but keeping the lines and indents of lists and code."""
    lines = check_text(text, where).splitlines()
    return "\n".join(line[: len(line) - len(line.lstrip(" \t"))] + clean_text(line) for line in lines).strip()


def _messages(row: Row) -> Iterator[tuple[str, Any]]:
    chat = row.first(_CHAT_COLUMNS) or [row]
    if not isinstance(chat, list) or not all(isinstance(message, dict) for message in chat):
        raise InputError(f"{row.where}: the conversation is not a list of messages; save the dataset as JSON")
    for message in chat:
        if pair := next((pair for pair in _PAIRS if pair[0] in message), None):
            for role, content in zip(("user", "assistant"), map(message.get, pair), strict=True):
                if isinstance(content, list) and all(
                    isinstance(one, dict) and "role" in one for one in content
                ):
                    yield from _messages(Row({"messages": content}, row.where)) if content else ()
                else:
                    yield role, content
        elif message is not row:
            written = message.get("role") or message.get("from")
            if (role := _ROLES.get(str(written).strip().lower(), "")) == "":
                raise InputError(f"{row.where}: unknown role {written!r}; use user, assistant or system")
            yield role, message.get("content", message.get("value"))
