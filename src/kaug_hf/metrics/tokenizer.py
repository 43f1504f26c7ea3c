"""Split captions as the COCO evaluation does (Stanford's PTB tokenizer, lower-cased, without punctuation)."""

import unicodedata
from functools import lru_cache
from itertools import chain
from xml.sax.saxutils import unescape

import regex

# Scripts written without spaces are scored by character, which needs no dictionary.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_LETTER = rf"[[\p{{L}}\p{{M}}\u200c\u200d]--{_UNSPACED}]"
_ALNUM = rf"[{_LETTER}\p{{Nd}}]"
_PART = rf"(?:[dol]'(?={_ALNUM}{{2}}))?{_ALNUM}+"
_ABBREVIATIONS = (
    "mr|mrs|ms|dr|prof|st|ste|mt|ft|ave|blvd|rd|jr|sr|bros|co|corp|inc|ltd|dept|univ|etc|vs|capt|sgt|lt|col|gen"
    "|gov|rev|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec|mon|tues?|wed|thu|thurs|fri|calif|sq"
)
# Like the original lexer, take the longest alternative that matches.
_TOKEN = regex.compile(
    "|".join(
        [
            rf"(?:{_ABBREVIATIONS})\.",
            r"[a-z](?:\.[a-z])*\.",
            rf"{_PART}(?:[-_]{_PART})*",
            r"[a-z0-9]+(?:-[a-z]+){0,2}(?:/[a-z0-9]+(?:-[a-z]+){0,2}){1,2}",
            r"[a-z0-9][a-z0-9.,]*(?:-[a-z0-9]+)+",
            rf"{_LETTER}{_ALNUM}*(?:[.!?]{_LETTER}{_ALNUM}*)+",
            r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)",
            r"[a-z]+[aeiouy]'[aeiou][a-z]*",
            r"'(?:s|m|d|re|ve|ll|em|n)(?![a-z])|n't|'n'|'[2-9]0s",
            rf"[#@]{_LETTER}+",
            r"[?!]+|\*+|#+|_+",
            rf"{_UNSPACED}\p{{M}}*",
            r"[^\s\p{C}]",
        ]
    ),
    regex.V1 | regex.POSIX,
)
_JOINED = regex.compile(
    r"(?<=[a-z])(?=n't\b)|(?<=\bcan)(?=not\b)|(?<=\b[gw][oa]n)(?=na\b)|(?<=\bgot)(?=ta\b)"
)
_CAPITALS = regex.compile(r"([A-Z]+(?:[&+][A-Z]+)+)")  # AT&T is one token, and b&w three
_PUNCTUATION = regex.compile(r"""[-.,:;?!'"`[\p{P}--\p{ASCII}]]""", regex.V1)
_BRACKETS = dict(zip("()[]{}", ["-lrb-", "-rrb-", "-lsb-", "-rsb-", "-lcb-", "-rcb-"], strict=True))
_SPELLINGS = str.maketrans({"’": "'", "\u00ad": None, "\ufe0f": None})


def tokenize(caption: str) -> list[str]:
    """Any whitespace, line breaks included, only separates words."""
    return list(chain.from_iterable(map(_split, caption.split())))


@lru_cache(maxsize=1 << 16)  # captions reuse few words, so nearly every call is a hit
def _split(chunk: str) -> tuple[str, ...]:
    if chunk.isascii() and chunk.isalpha() and not chunk.lower().endswith(("not", "na", "ta")):
        return (chunk.lower(),)
    chunk = unicodedata.normalize("NFC", unescape(chunk, {"&quot;": '"', "&apos;": "'"})).translate(
        _SPELLINGS
    )
    tokens: list[str] = []
    for position, part in enumerate(_CAPITALS.split(chunk)):
        tokens += [part.lower()] if position % 2 else _TOKEN.findall(_JOINED.sub(" ", part.lower()))
    return tuple(_BRACKETS.get(token, token) for token in tokens if not _PUNCTUATION.fullmatch(token))
