"""How large an input may be. Each limit lies well above real use; docs/photos.md states them."""

import re

import numpy as np

from kaug_hf.errors import InputError

MAX_PIXELS = 300_000_000  # phones take 200 million
MAX_SIDE = 100_000
MAX_DOWNLOAD_BYTES = 500_000_000
MAX_CHARACTERS = 100_000
MAX_DEPTH = 100  # of folders, and of JSON

_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def check_text(text: str, what: str) -> str:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{what} has {len(text):,} characters, over {MAX_CHARACTERS:,}; shorten or split it")
    if _SURROGATE.search(text):
        raise InputError(f"{what} is not valid Unicode ({text!a:.60}); retype it, or save it as UTF-8")
    return text


class Nesting:
    """Refuses deep JSON as its bytes stream past, before a parser spends its stack or memory on it."""

    def __init__(self, where: object) -> None:
        self.where = where
        self.depth = self.quotes = 0
        self.open_escape = False

    def check(self, chunk: bytes) -> bytes:
        plain = _ESCAPE.sub(b"", b"\\" * self.open_escape + chunk)
        self.open_escape = plain.endswith(b"\\")
        parts = plain.translate(None, _NOT_STRUCTURE).split(b'"')
        brackets = np.frombuffer(b"".join(parts[self.quotes % 2 :: 2]), np.uint8)
        self.quotes += len(parts) - 1
        steps = np.where((brackets == ord("[")) | (brackets == ord("{")), 1, -1)
        if self.depth + steps.cumsum().max(initial=0) > MAX_DEPTH:
            raise InputError(f"{self.where}: the JSON is nested over {MAX_DEPTH} deep; flatten it")
        self.depth += int(steps.sum())
        return chunk
