"""A benchmark's rows from the Hub or from Parquet files. Photos stay on disk until they are needed."""

import hashlib
from collections.abc import Iterator
from functools import partial
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple

from kaug_hf.data.images import as_image
from kaug_hf.data.layouts.hub import load_splits
from kaug_hf.data.layouts.record import posix_name, split_named
from kaug_hf.data.tables import Row
from kaug_hf.errors import InputError


class HubRow(NamedTuple):
    cells: Row
    image: str
    photo: Any


def read_hub_rows(source: str | Path, split: str | None, default: str) -> tuple[str | None, Iterator[HubRow]]:
    """The name of one split, unless the source is a lone file, and its rows."""
    splits = load_splits(source)
    wanted = split or (next(iter(splits)) if len(splits) == 1 else default)
    found = next((name for name in (wanted, split_named(wanted)) if name in splits), None)
    if found is None:
        raise InputError(
            f"{source} has no {wanted} split; leave out --split, or give one of {', '.join(splits)}"
        )
    return None if Path(source).expanduser().is_file() else found, _rows(splits[found], f"{source}, {found}")


def _rows(dataset: Any, where: str) -> Iterator[HubRow]:
    owners: dict[str, str] = {}
    for index, cells in enumerate(dataset):
        row = Row(cells, f"{where} row {index}")
        cell = as_image(row.pop("image", None))
        name = posix_name(row.first(("filename", "file_name")) or cell.get("path")).rpartition("/")[2]
        if not cell.get("bytes"):
            yield HubRow(row, name, cell.get("path") or row.get("url"))
            continue
        # A name must stand for one photo, and an embedded photo's may be missing or shared.
        content = hashlib.sha256(cell["bytes"]).hexdigest()[:16]
        name = name if name and owners.setdefault(name, content) == content else content
        yield HubRow(row, name, partial(getitem, dataset["image"], index))
