"""Visual Genome's attributes.json ("red car") and relationships.json ("man riding horse")."""

import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from kaug_hf.data.skipped import Skipped
from kaug_hf.data.tables import format_of, is_json_list, read_json_rows
from kaug_hf.errors import InputError
from kaug_hf.knowledge.entry import Entry

FILE_NAMES = ("attributes.json", "relationships.json")
_SYNSET = re.compile(r"([^.\s]+)\S*\.[nvars]\.\d+")
_NO_CONTROLS = dict.fromkeys(range(32))


def is_visual_genome(path: Path) -> bool:
    if format_of(path) != ".json" or not is_json_list(path):
        return False
    first = set(next(read_json_rows(path), ()))
    return "text" not in first and bool(first & {"attributes", "relationships"})


def read_visual_genome(path: Path) -> Iterator[Entry]:
    # These phrases are embedded as they stand, so their types are ones with no template.
    skipped = Skipped()
    for image in read_json_rows(path):
        try:
            for thing in image.get("attributes") or ():
                attributes = filter(None, map(_clean, thing.get("attributes") or ()))
                for words in product(attributes, _names(thing, skipped)):
                    yield Entry(" ".join(words), "description")
            for link in image.get("relationships") or ():
                if predicate := _clean(link.get("predicate") or ""):
                    ends = _names(link["subject"], skipped), _names(link["object"], skipped)
                    for subject, target in product(*ends):
                        yield Entry(f"{subject} {predicate} {target}", "relationship")
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(
                f"{image.where} is not in Visual Genome's format; use the original file"
            ) from error
    skipped.log(path)


def _names(thing: dict[str, Any], skipped: Skipped) -> list[str]:
    names = []
    for synset in thing.get("synsets") or ():
        if match := _SYNSET.fullmatch(_clean(synset)):
            names.append(match[1].replace("_", " "))
        else:
            skipped.add("with a malformed synset", f"{synset!r:.40}")
    return names


def _clean(text: str) -> str:
    return text.translate(_NO_CONTROLS).lower().strip()
