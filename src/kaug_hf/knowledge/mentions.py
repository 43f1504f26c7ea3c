"""Finding the entries that a text names."""

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

_WORD = re.compile(r"[^\W_]+")
# Joined up, "a corn" would be an acorn and "bed, room" a bedroom.
_NOT_ONE_NAME = re.compile(r"^an? |[,.;:?!\n]", re.IGNORECASE)
_MAX_WORDS = 4
_MAX_CHARACTERS = 40
_PLURALS = (("s", ""), ("es", ""), ("ies", "y"), ("ves", "f"), ("ves", "fe"), ("men", "man"))


def _spelling(name: str) -> str:
    # "wine glass", "wine-glass" and "Wineglass" are one name.
    return "".join(_WORD.findall(name.casefold()))


def _forms(spelling: str) -> Iterator[str]:
    yield spelling
    yield from (spelling.removesuffix(end) + stem for end, stem in _PLURALS if spelling.endswith(end))


class Mentions:
    """Looks a store's short texts and aliases up in a sentence."""

    def __init__(self, table: pa.Table) -> None:
        self._ids: dict[str, list[int]] = {}
        short = pc.indices_nonzero(pc.less_equal(pc.utf8_length(table["text"]), _MAX_CHARACTERS))
        columns = table.select(["text", "aliases"]).take(short).to_pydict()
        for row, text, aliases in zip(short.to_pylist(), columns["text"], columns["aliases"], strict=True):
            for name in (text, *aliases):
                if name.count(" ") < _MAX_WORDS:
                    self._ids.setdefault(_spelling(name), []).append(row)

    def find(self, text: str) -> dict[str, list[int]]:
        """Each name as the text writes it, with its entries' ids. The longest name at each word wins."""
        words = list(_WORD.finditer(text))
        found, start = {}, 0
        while start < len(words):
            step = 1
            for end in range(min(start + _MAX_WORDS, len(words)), start, -1):
                name = text[words[start].start() : words[end - 1].end()]
                if end > start + 1 and _NOT_ONE_NAME.search(name):
                    continue
                if ids := next(filter(None, map(self._ids.get, _forms(_spelling(name)))), None):
                    found[name], step = ids, end - start
                    break
            start += step
        return found
