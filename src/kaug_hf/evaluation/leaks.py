"""A store must not hold the answers."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kaug_hf.errors import InputError
from kaug_hf.knowledge.entry import Entry
from kaug_hf.knowledge.store import KnowledgeStore


def photo_name(image: str | Path) -> str:
    # COCO's 2014 and 2017 releases name one photo differently.
    return re.sub(r"^COCO_[a-z]+2014_", "", Path(image).stem)


def refuse_leak(store: KnowledgeStore | None, images: Mapping[Any, Sequence[str] | None]) -> None:
    """`images` gives each photo's references, if it has any: without them, an equal file name is a leak."""
    if store is None:
        return
    stored: dict[str, set[str]] = defaultdict(set)
    for image, rows in store.source_images.items():
        stored[photo_name(image)].update(store.texts[row] for row in rows)
    leaked = [
        image
        for image, references in images.items()
        if (texts := stored.get(photo_name(image)))
        and (references is None or any(Entry(text).text in texts for text in references))
    ]
    if leaked:
        raise InputError(
            f"the store holds captions of {len(leaked)} evaluated photo(s), such as {Path(leaked[0]).name}; "
            "build it without them, or evaluate a held-out --split"
        )
