"""COCO's caption JSON: a list of images and a list of annotations."""

from collections.abc import Iterator
from pathlib import Path

from kaug_hf.data.layouts.record import PhotoFinder, Record, captions_of
from kaug_hf.data.tables import as_id, read_json_rows
from kaug_hf.errors import InputError


def read_coco(path: Path, split: str = "train") -> Iterator[Record]:
    find = PhotoFinder(path)
    names = {as_id(row.get("id")): row.get("file_name") for row in read_json_rows(path, "images")}
    uncaptioned = dict(names)
    for row in read_json_rows(path, "annotations"):
        if "caption" not in row and "category_id" in row:
            raise InputError(f"{path} holds object labels, not captions; use COCO's captions file")
        coco_id = as_id(row.get("image_id"))
        uncaptioned.pop(coco_id, None)
        name, image = find(names.get(coco_id) or coco_id)
        yield Record(name, captions_of(row), image, row.where, split, coco_id)
    for coco_id, written in uncaptioned.items():
        name, image = find(written or coco_id)
        yield Record(name, [], image, f"{path}, image id {coco_id}", split, coco_id)
