"""A Hub dataset, or Parquet files, with photos embedded in a column."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kaug_hf.data.images import as_image
from kaug_hf.data.layouts.record import (
    FILE_COLUMNS,
    Layout,
    Record,
    caption_columns,
    captions_of,
    posix_name,
    split_named,
    split_of,
)
from kaug_hf.data.tables import Row, as_id, column_name
from kaug_hf.errors import InputError, first_line


def open_hub(source: str | Path, need_captions: bool = True) -> Layout:
    splits = load_splits(source)
    for columns in (dataset.column_names for dataset in splits.values()):
        if need_captions and not caption_columns(map(column_name, columns)):
            raise InputError(f"{source} has no caption column, only {', '.join(columns)}")
    places: dict[str, tuple[str, int]] = {}

    def records() -> Iterator[Record]:
        for split, dataset in splits.items():
            for index, cells in enumerate(dataset):
                row = Row(cells, f"{source}, {split} row {index}")
                photo = _photo(row)
                # Rows that repeat a photo share a key, whatever they are named.
                key = hashlib.sha256(photo).hexdigest()[:16] if photo else None
                if key:
                    places.setdefault(key, (split, index))
                given = split_named(split) and split_of(row, split_named(split) or "train")
                coco_id = row.first(("cocoid", "image_id"))
                name = _name(row) or key or ""
                yield Record(name, captions_of(row), key, row.where, given, as_id(coco_id))

    def embedded(key: str) -> bytes:
        split, index = places[key]
        return _photo(Row(splits[split][index], "")) or b""

    return Layout(records(), embedded)


def load_splits(source: str | Path) -> dict[str, Any]:
    """Each split, with its photos left encoded."""
    import datasets

    path = Path(source).expanduser()
    try:
        if path.is_file():
            splits = {"train": datasets.Dataset.from_parquet(str(path))}
        else:
            splits = dict(datasets.load_dataset(path.as_posix()))
    except Exception as error:  # network, access and format errors share no base class
        reason = first_line(error.__cause__ or error)
        if path.exists():
            raise InputError(f"{source}: unreadable Parquet ({reason}); save or download it again") from error
        raise InputError(f"{source} is neither a path nor a Hub dataset that loads ({reason})") from error
    for dataset in splits.values():
        _leave_encoded(dataset.info.features)
    return splits


def _leave_encoded(feature: Any) -> None:
    """Chat datasets keep their photos in lists and within messages."""
    if isinstance(feature, dict):
        for inner in feature.values():
            _leave_encoded(inner)
    elif hasattr(feature, "feature"):
        _leave_encoded(feature.feature)
    elif type(feature).__name__ == "Image":
        feature.decode = False


def _image_cell(row: Row) -> dict[str, Any]:
    cells = [row.get("image"), *row.values()]
    cell = next((c for c in cells if isinstance(c, bytes) or (isinstance(c, dict) and "bytes" in c)), {})
    return as_image(cell)


def _photo(row: Row) -> bytes | None:
    cell = _image_cell(row)
    if not cell.get("bytes") and cell.get("path") and Path(cell["path"]).is_file():
        return Path(cell["path"]).read_bytes()
    return cell.get("bytes")


def _name(row: Row) -> str:
    # A text `image_id` comes first, so that a dataset saved from `load_captions` keeps its ids.
    for column in ("image_id", *FILE_COLUMNS):
        if isinstance(value := row.get(column), str) and "." in value:
            return posix_name(value)
    return posix_name(_image_cell(row).get("path")).rpartition("/")[2]
