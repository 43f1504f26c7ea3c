"""A model must not have the answers, in its store or from its training."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kaug_hf.errors import InputError
from kaug_hf.hub.files import fetch, read_json
from kaug_hf.hub.record import RECORD_FILE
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


def refuse_training_photos(checkpoint: str, dataset: str | Path) -> None:
    """A dataset with no splits is all `train`, and a model that learnt it would score far too well."""
    try:
        record = read_json(fetch(checkpoint, RECORD_FILE, "model")) if checkpoint else {}
    except InputError:  # it was not made by `kaug train`
        return
    if record.get("training", {}).get("dataset") in (str(dataset), Path(dataset).resolve().name):
        raise InputError(
            f"the model was trained on {dataset}; add --split validation for the photos that it held out, "
            "or --split train to score them all"
        )
