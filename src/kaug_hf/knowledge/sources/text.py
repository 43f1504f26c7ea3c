"""A text file with one entry a line."""

from collections.abc import Iterator
from pathlib import Path

from kaug_hf.data.tables import clean_text, read_lines
from kaug_hf.knowledge.entry import Entry


def read_text(path: Path) -> Iterator[Entry]:
    return (Entry(text) for _, line in read_lines(path) if (text := clean_text(line)))
