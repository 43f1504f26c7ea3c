"""A benchmark's rows from the Hub or from Parquet files. Photos stay on disk until they are needed."""

import hashlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from kaug_hf.data.layouts import is_hub_id
from kaug_hf.data.layouts.record import posix_name, split_named
from kaug_hf.data.tables import Row
from kaug_hf.errors import InputError, first_line


class HubRow(NamedTuple):
    cells: Row
    image: str
    photo: Any


def is_hub_dataset(source: str | Path) -> bool:
    path = Path(source).expanduser()
    if path.is_dir():
        return any(any(path.glob(f"{depth}*.parquet")) for depth in ("", "*/"))
    return path.suffix.lower() == ".parquet" if path.exists() else is_hub_id(str(source).partition(":")[0])


def read_hub_rows(source: str | Path, split: str | None, default: str) -> tuple[str, Iterator[HubRow]]:
    """The rows of one split, and its name. A Hub id may end in `:config`."""
    import datasets

    path = Path(source).expanduser()
    try:
        if path.is_file():
            splits = {split or default: datasets.Dataset.from_parquet(str(path))}
        else:
            splits = datasets.load_dataset(*([str(path)] if path.exists() else str(source).split(":", 1)))
    except Exception as error:  # network, access and format errors share no base class
        reason = first_line(error.__cause__ or error)
        raise InputError(f"cannot load the dataset {source} ({reason}); give a local copy") from error
    wanted = split or (next(iter(splits)) if len(splits) == 1 else default)
    found = next((name for name in (wanted, split_named(wanted)) if name in splits), None)
    if found is None:
        raise InputError(f"{source} has no {wanted} split; give --split with one of {', '.join(splits)}")
    dataset = splits[found]
    if isinstance(dataset.features.get("image"), datasets.Image):
        dataset = dataset.cast_column("image", datasets.Image(decode=False))
    return found, _rows(dataset, f"{source}, {found}")


def _rows(dataset: Any, where: str) -> Iterator[HubRow]:
    for index, cells in enumerate(dataset):
        row = Row(cells, f"{where} row {index}")
        cell = row.pop("image", None)
        cell = cell if isinstance(cell, dict) else {"bytes" if isinstance(cell, bytes) else "path": cell}
        name = posix_name(row.first(("filename", "file_name")) or cell.get("path")).rpartition("/")[2]
        if cell.get("bytes"):
            name = name or hashlib.sha256(cell["bytes"]).hexdigest()[:16]
            yield HubRow(row, name, partial(_embedded, dataset, index))
        else:
            yield HubRow(row, name, cell.get("path") or row.get("url"))


def _embedded(dataset: Any, index: int) -> Any:
    return dataset[index]["image"]
