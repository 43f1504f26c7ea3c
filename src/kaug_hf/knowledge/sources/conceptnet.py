"""ConceptNet's object, attribute and action words, from its assertions file or from plain triples."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from kaug_hf.data.skipped import Skipped
from kaug_hf.data.tables import JSON_SUFFIXES, format_of
from kaug_hf.data.text import open_text, read_lines
from kaug_hf.errors import InputError
from kaug_hf.knowledge.entry import Entry

# For each useful relation: the end to keep, and its type.
_KEPT = {
    "IsA": ("head", "object"),
    "AtLocation": ("head", "object"),
    "HasProperty": ("tail", "attribute"),
    "CapableOf": ("tail", "action"),
    "UsedFor": ("tail", "action"),
}
_MAX_WORDS = 3
_LINES_TO_RECOGNISE = 100
_RELATION = re.compile(r"/r/\S+|[A-Z][A-Za-z]+")
# ConceptNet's own relations are known in any spelling, such as `is_a`.
_NAMED = {
    name.lower(): name
    for name in """RelatedTo FormOf IsA PartOf HasA UsedFor CapableOf AtLocation Causes HasSubevent
    HasFirstSubevent HasLastSubevent HasPrerequisite MotivatedByGoal ObstructedBy Desires CreatedBy Synonym
    Antonym DistinctFrom DerivedFrom SymbolOf DefinedAs MannerOf LocatedNear HasContext SimilarTo CausesDesire
    HasProperty MadeOf ReceivesAction""".split()  # noqa: SIM905
}
_JOINED = str.maketrans("", "", "_- ")
_LONGEST_TRIPLE = 1000
_UNDECODED = "not in UTF-8"


class Triple(NamedTuple):
    """The ends are URIs such as `/c/en/ice_cream/n`, or plain English."""

    relation: str
    head: str
    tail: str


def is_conceptnet(path: Path) -> bool:
    if format_of(path) in JSON_SUFFIXES:
        return False
    triples = (_parse(line) for _, line in islice(read_lines(path), _LINES_TO_RECOGNISE))
    return any(triple.relation in _KEPT or triple.head.startswith("/c/") for triple in triples if triple)


def read_triples(path: Path) -> Iterator[Triple]:
    """A bad line, even one that is not text, costs only itself."""
    skipped, found = Skipped(), False
    with open_text(path, errors="replace") as file:
        for number, line in enumerate(file, 1):
            if "\0" in line or "\ufffd" in line:
                skipped.add(_UNDECODED, f"line {number}")
            elif triple := _parse(line.lstrip("\ufeff").strip()):
                found = True
                yield triple
            elif line.strip():
                skipped.add("malformed", f"line {number}")
    if skipped.counts[_UNDECODED] and not found:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8")
    skipped.log(path)


def read_conceptnet(path: Path) -> Iterator[Entry]:
    for triple in read_triples(path):
        if triple.relation in _KEPT:
            end, kind = _KEPT[triple.relation]
            term = english(getattr(triple, end), nouns_only=kind == "object")
            if len(term.split()) <= _MAX_WORDS and any(map(str.isalpha, term)):
                yield Entry(term, kind)


def _parse(line: str) -> Triple | None:
    cells = line.split("\t", 4)
    if len(cells) == 1 and len(line) < _LONGEST_TRIPLE:
        cells = next(csv.reader([line], delimiter=max(",;", key=line.count), skipinitialspace=True)) or [""]
    cells = [cell.strip().strip('"') for cell in cells]
    if cells[0].startswith("/a/"):
        # The last of the five columns shows that the line was not cut short.
        cells = cells[1:] if len(cells) == 5 else []
    if len(cells) < 3 or not all(cells[:3]):
        return None
    relation, head = sorted(cells[:2], key=_relation_likeness, reverse=True)
    relation = _NAMED.get(relation.translate(_JOINED).lower(), relation)
    return Triple(relation.removeprefix("/r/"), head, cells[2]) if _RELATION.fullmatch(relation) else None


def _relation_likeness(cell: str) -> int:
    """The relation comes first or second, and `Paris` is less like one than `IsA` is."""
    if cell.startswith("/r/") or _NAMED.get(cell.lower()) == cell:
        return 4
    if cell.translate(_JOINED).lower() in _NAMED:
        return 3
    return bool(_RELATION.fullmatch(cell)) + bool(re.match(r"[A-Z][a-z]+[A-Z]", cell))


def english(node: str, nouns_only: bool = False) -> str:
    """A node's words, or nothing for another language or an unwanted part of speech."""
    if node.startswith("/"):
        term, _, sense = node.removeprefix("/c/en/").partition("/")
        node = "" if nouns_only and sense[:1] not in ("", "n") else term
    return " ".join(node.replace("_", " ").lower().split())
