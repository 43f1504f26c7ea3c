"""From each region's nearest entries to a short list for the whole image."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from kaug_hf.knowledge.calibration import MATCH
from kaug_hf.knowledge.entry import TEMPLATES
from kaug_hf.knowledge.regions import Region
from kaug_hf.knowledge.store import KnowledgeStore

_CANDIDATES_PER_ENTRY = 8
_SYNONYM_COSINE = 0.5


@dataclass(frozen=True)
class Retrieved:
    """An entry, and the region that matched it best.

    Args:
        box: The region's (left, top, right, bottom), as fractions of the image.
        by_photo: Example photos found it, not its text.
    """

    id: int
    text: str
    type: str
    score: float
    region: str
    box: tuple[float, float, float, float]
    by_photo: bool


def rank_entries(
    store: KnowledgeStore, queries: torch.Tensor, regions: Sequence[Region], ids: Sequence[int]
) -> list[Retrieved]:
    """These entries against one image's queries [regions, dim], best first."""
    scores, places = store.score(queries, ids).max(dim=0)
    found = [
        Retrieved(
            row,
            entry.text,
            entry.type,
            score,
            regions[place].name,
            regions[place].box,
            row in store.photo_ids,
        )
        for row, entry, score, place in zip(
            ids, store.entries(ids), scores.tolist(), places.tolist(), strict=True
        )
    ]
    return sorted(found, key=lambda one: -one.score)


def select_entries(
    store: KnowledgeStore,
    queries: torch.Tensor,
    regions: Sequence[Region],
    count: int,
    min_score: float = -torch.inf,
) -> list[Retrieved]:
    """At most `count` distinct entries for one image, best first.

    `min_score` applies to texts in a calibrated store. An entry with example photos is kept, ahead of any
    text, if they match and never otherwise: a name on the wrong photo is worse than none.
    """
    hits = store.search(queries, count * _CANDIDATES_PER_ENTRY)
    floor = min_score if store.calibration else -torch.inf
    best_first = hits.ids.flatten()[hits.scores.flatten().argsort(descending=True)].tolist()
    ids = [row for row in dict.fromkeys(best_first) if row >= 0][: count * _CANDIDATES_PER_ENTRY]
    ranked = rank_entries(store, queries, regions, sorted({*ids, *store.photo_ids}))
    kept = [one for one in ranked if one.by_photo and one.score >= MATCH][:count]
    for one in ranked:
        if len(kept) == count or one.score < floor:
            break
        if not one.by_photo and not any(_synonyms(store, one, other) for other in kept):
            kept.append(one)
    return sorted(kept, key=lambda one: -one.score)


def _synonyms(store: KnowledgeStore, one: Retrieved, other: Retrieved) -> bool:
    """Whether two dictionary words say much the same. Six kinds of door would crowd out all else."""
    if one.type not in TEMPLATES or other.type not in TEMPLATES:
        return False
    if set(one.text.split()) & set(other.text.split()):
        return True
    cosine = store.keys[one.id].float() @ store.keys[other.id].float()
    return store.calibration is not None and bool(cosine >= _SYNONYM_COSINE)
