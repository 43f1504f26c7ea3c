"""Flickr8k: `photo.jpg#0<tab>caption` lines, and a list of photos for each split."""

import re
from collections.abc import Iterator
from pathlib import Path

from kaug_hf.data.layouts.record import PhotoFinder, Record, clean, split_named
from kaug_hf.data.text import read_lines
from kaug_hf.errors import InputError

_LINE = re.compile(r"(.+?)#\d+(?:\s+(.*))?", re.DOTALL)


def is_token_file(path: Path) -> bool:
    return path.name.lower().endswith((".token.txt", ".token"))


def read_flickr8k(path: Path) -> Iterator[Record]:
    find = PhotoFinder(path)
    splits = {
        name: split_named(part)
        for part in ("train", "dev", "test")
        for listing in path.parent.glob(f"[!.]*.{part}Images.txt")
        for _, name in read_lines(listing)
    }
    unlisted = None if "train" in splits.values() else "train"
    uncaptioned = dict(splits)
    for number, line in read_lines(path):
        where = f"{path}, line {number}"
        if not (match := _LINE.fullmatch(line)):
            raise InputError(f"{where}: expected photo.jpg#0, a tab and a caption; fix or remove the line")
        name, image = find(match[1])
        uncaptioned.pop(match[1], None)
        yield Record(name, clean([match[2] or ""], where), image, where, splits.get(match[1], unlisted))
    for listed, split in uncaptioned.items():
        name, image = find(listed)
        yield Record(name, [], image, f"the {split} list", split)
