"""A store must not hold the answers."""

import re
from collections.abc import Iterable
from pathlib import Path

from kaug_hf.errors import InputError
from kaug_hf.knowledge.store import KnowledgeStore


def _name(image: str | Path) -> str:
    # COCO's 2014 and 2017 releases name one photo differently.
    return re.sub(r"^COCO_[a-z]+2014_", "", Path(image).stem)


def refuse_leak(store: KnowledgeStore | None, images: Iterable[str | Path]) -> None:
    described = set(map(_name, store.source_images)) if store else set()
    if leaked := [image for image in images if _name(image) in described]:
        raise InputError(
            f"the store holds captions of {len(leaked)} evaluated photo(s), such as {Path(leaked[0]).name}; "
            "build it without them"
        )
