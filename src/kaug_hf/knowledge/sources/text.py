"""A text file with one entry a line."""

from collections.abc import Iterator
from pathlib import Path

from kaug_hf.data.text import clean_text, read_lines
from kaug_hf.knowledge.entry import Entry


def read_text(path: Path) -> Iterator[Entry]:
    texts = (clean_text(line, f"{path}, line {number}") for number, line in read_lines(path))
    return map(Entry, filter(None, texts))
