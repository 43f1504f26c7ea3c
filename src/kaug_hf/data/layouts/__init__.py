"""Recognise a captioned dataset's layout, and hand it to that layout's reader."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from kaug_hf.data.folders import IMAGE_SUFFIXES, is_visible
from kaug_hf.data.layouts.coco import read_coco
from kaug_hf.data.layouts.flickr8k import is_token_file, read_flickr8k
from kaug_hf.data.layouts.hub import open_hub
from kaug_hf.data.layouts.karpathy import read_karpathy
from kaug_hf.data.layouts.metadata import read_metadata
from kaug_hf.data.layouts.record import Layout, Record, split_named
from kaug_hf.data.layouts.sidecars import has_sidecars, read_sidecars
from kaug_hf.data.tables import TABLE_SUFFIXES, format_of, is_json_list, read_json_items
from kaug_hf.errors import InputError

# The caption files to look for in a folder. The first pattern that matches any is used.
_CAPTION_FILES = (
    r"metadata\.(jsonl?|[ct]sv)",
    r"flickr8k\.token\.txt|.*\.token",
    r"dataset_(coco|flickr\w+)\.json",
    r"captions(_\w+)?\.(jsonl?|[ct]sv)|captions\.txt",
)
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_FORMATS = (*TABLE_SUFFIXES, *IMAGE_SUFFIXES, ".txt", ".parquet")


def open_layout(source: str | Path, need_captions: bool = True) -> Layout:
    """Open a dataset's folder, its caption file, or a Hub dataset id."""
    path = Path(source).expanduser()
    if path.is_dir():
        if layout := find_layout(path, need_captions):
            return layout
        raise InputError(
            f"{path} has no captions; add a metadata.csv with file_name and caption columns, "
            "or a .txt file beside each photo, or give the path of your caption file"
        )
    if is_hub_dataset(source):
        return open_hub(source, need_captions)
    if path.exists():
        return Layout(_read_file(path, "train", need_captions))
    raise InputError(f"{source}: no such file or folder; check the path, or give a Hub id as owner/name")


def is_hub_id(source: str) -> bool:
    """Whether a name that is not on disk looks like `owner/name`, rather than a mistyped path."""
    path = Path(source)
    return (
        bool(HUB_ID.fullmatch(source)) and format_of(path) not in _FILE_FORMATS and not path.parent.is_dir()
    )


def is_hub_dataset(source: str | Path) -> bool:
    """Whether `datasets` is what reads it: a Hub id, a Parquet file, or a folder of those."""
    path = Path(source).expanduser()
    if path.is_dir():
        files = (file for depth in ("", "*/", "*/*/") for file in path.glob(f"{depth}*.parquet"))
        return any(file.name != "entries.parquet" for file in files)  # a store may lie beside the photos
    return format_of(path) == ".parquet" if path.exists() else is_hub_id(str(source))


def find_layout(folder: Path, need_captions: bool = True) -> Layout | None:
    """The captioned dataset in a folder, if it holds one."""
    inner = sorted(path for path in folder.iterdir() if is_visible(path.name) and path.is_dir())
    for places in ([folder], inner):
        files = [file for place in places for file in _caption_files(place)]
        if files:
            return Layout(chain.from_iterable(_read_part(file, folder, need_captions) for file in files))
    if is_hub_dataset(folder):
        return open_hub(folder, need_captions)
    return Layout(read_sidecars(folder)) if not need_captions or has_sidecars(folder) else None


def json_layout(path: Path) -> str | None:
    """`coco` or `karpathy` for a file in one of those formats."""
    if format_of(path) != ".json" or is_json_list(path):
        return None
    image = next(read_json_items(path, "images.item"), None)
    if not isinstance(image, dict):
        return None
    return "karpathy" if "sentences" in image else "coco"


def _caption_files(folder: Path) -> list[Path]:
    for pattern in _CAPTION_FILES:
        matches = re.compile(pattern, re.IGNORECASE).fullmatch
        files = sorted(path for path in folder.iterdir() if matches(path.name) and is_visible(path.name))
        if files:
            return check_splits(files)
    return []


def check_splits(files: list[Path]) -> list[Path]:
    """Several files of a folder are one dataset only if each is named for its split."""
    if len(files) > 1 and not all(map(split_in_name, files)):
        names = " and ".join(file.name for file in files)
        raise InputError(f"{files[0].parent} holds both {names}; give the path of the one to read")
    return files


def split_in_name(file: Path) -> str | None:
    return split_named(file.stem.rpartition("_")[2])


def _read_part(file: Path, root: Path, need_captions: bool) -> Iterator[Record]:
    """Read one of a folder's caption files, whose name or subfolder may give its split."""
    subfolder = "" if file.parent == root else file.parent.name
    inside = file.parent.absolute()
    split = split_in_name(file) or split_named(subfolder) or "train"
    for record in _read_file(file, split, need_captions):
        if subfolder and record.image and Path(record.image).is_relative_to(inside):
            record = replace(record, name=f"{subfolder}/{record.name}")
        yield record


def _read_file(path: Path, split: str, need_captions: bool) -> Iterator[Record]:
    if is_token_file(path):
        return read_flickr8k(path)
    if (kind := json_layout(path)) == "karpathy":
        return read_karpathy(path)
    return read_coco(path, split) if kind == "coco" else read_metadata(path, split, need_captions)
