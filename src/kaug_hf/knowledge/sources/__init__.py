"""Recognise a source of knowledge, and stream its entries."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from kaug_hf.data.folders import is_image_name
from kaug_hf.data.layouts import find_layout, is_hub_id
from kaug_hf.data.tables import TABLE_SUFFIXES, format_of
from kaug_hf.errors import InputError
from kaug_hf.knowledge.entry import Entry
from kaug_hf.knowledge.sources.captions import caption_entries, is_caption_file, read_captions
from kaug_hf.knowledge.sources.conceptnet import is_conceptnet, read_conceptnet
from kaug_hf.knowledge.sources.photos import read_photos
from kaug_hf.knowledge.sources.table import read_table
from kaug_hf.knowledge.sources.text import read_text
from kaug_hf.knowledge.sources.visual_genome import FILE_NAMES, is_visual_genome, read_visual_genome
from kaug_hf.knowledge.sources.wordnet import read_wordnet

__all__ = ["caption_entries", "read_source"]


def read_source(source: str | Path) -> Iterator[Entry]:
    """Stream the entries of a file, a folder, a Hub dataset or `wordnet`. They may repeat."""
    entries = iter(_recognise(source))
    if (first := next(entries, None)) is None:
        raise InputError(f"{source} holds no entries (a dataset gives only its training captions); check it")
    return chain([first], entries)


def _recognise(source: str | Path) -> Iterable[Entry]:
    path = Path(source).expanduser()
    if (path / "data.noun").is_file():
        return read_wordnet(path)
    if str(source) == "wordnet":
        return read_wordnet()
    if path.is_dir():
        return _read_folder(path)
    if path.exists():
        return _read_file(path)
    if is_hub_id(str(source)):
        return read_captions(source)
    raise InputError(f"{source}: no such file or folder; check the path")


def _read_folder(folder: Path) -> Iterable[Entry]:
    if files := [folder / name for name in FILE_NAMES if (folder / name).is_file()]:
        return chain.from_iterable(map(read_visual_genome, files))
    return read_captions(folder) if find_layout(folder) else read_photos(folder)


def _read_file(path: Path) -> Iterable[Entry]:
    if is_image_name(path.name):
        return read_photos(path)
    if format_of(path) != ".parquet" and is_conceptnet(path):
        return read_conceptnet(path)
    if is_visual_genome(path):
        return read_visual_genome(path)
    if is_caption_file(path):
        return read_captions(path)
    return read_table(path) if format_of(path) in TABLE_SUFFIXES else read_text(path)
