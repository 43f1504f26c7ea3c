"""Karpathy's `dataset_coco.json` and its Flickr siblings. `restval` counts as training data."""

from collections.abc import Iterator
from pathlib import Path

from kaug_hf.data.layouts.record import PhotoFinder, Record, captions_of, split_of
from kaug_hf.data.tables import as_id, read_json_rows


def read_karpathy(path: Path) -> Iterator[Record]:
    find = PhotoFinder(path)
    for row in read_json_rows(path, "images"):
        name, image = find(row.get("filename"))
        if folder := row.get("filepath"):
            image = find(f"{folder}/{name}")[1] or image
        coco_id = as_id(row.get("cocoid"))
        yield Record(name, captions_of(row), image, row.where, split_of(row), coco_id)
