"""Spoiling hints in training, so that the host learns to check them against the image."""

from collections.abc import Collection
from dataclasses import replace

import torch

from kaug_hf.knowledge.store import KnowledgeStore
from kaug_hf.modeling.kaug.config import KAugConfig
from kaug_hf.modeling.kaug.hint import Item


def spoil(
    items: list[Item], store: KnowledgeStore, config: KAugConfig, excluded: Collection[int]
) -> list[Item]:
    """Drop the whole hint, or swap some entries for random ones that keep their score and region."""
    if torch.rand(()) < config.hint_dropout:
        return []
    spoilt = []
    for item in items:
        if torch.rand(()) < config.hint_noise and (row := int(torch.randint(len(store), ()))) not in excluded:
            (entry,) = store.entries([row])
            wrong = replace(
                item.entry, id=row, text=entry.text, type=entry.type, by_photo=row in store.photo_ids
            )
            item = Item(entry.text, wrong)
        spoilt.append(item)
    return spoilt
