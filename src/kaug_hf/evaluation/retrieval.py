"""Image-text retrieval: every caption of a split is ranked for every photo, and the other way."""

from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from kaug_hf import distributed
from kaug_hf.errors import InputError
from kaug_hf.modeling.clmiu.matching import check_matches, match_logits

RANKS = (1, 5, 10)
_PHOTOS_PER_CALL = 16


def evaluate_retrieval(model: Any, processor: Any, split: Any, limit: int | None = None) -> dict[str, float]:
    """`recalls` on the first `limit` photos of a split from `load_captions`, with all their captions."""
    check_matches(model)
    rows = split.select(range(min(limit or len(split), len(split))))
    if len(rows) < 2:
        raise InputError("retrieval ranks photos against each other; give at least 2")
    texts = [caption for group in rows["captions"] for caption in group]
    owners = torch.tensor([row for row, group in enumerate(rows["captions"]) for _ in group])
    parts = {
        start: match_logits(model, processor, rows[start : start + _PHOTOS_PER_CALL]["image"], texts)
        for start in tqdm(distributed.share(range(0, len(rows), _PHOTOS_PER_CALL)), desc="Matching", delay=1)
    }
    parts = {start: scores for one in distributed.gather(parts) for start, scores in one.items()}
    return recalls(torch.cat([parts[start] for start in sorted(parts)]), owners)


def recalls(scores: Tensor, owners: Tensor) -> dict[str, float]:
    """Recall × 100 from `scores` (photos, texts) and each text's photo. A tie counts against the model.

    `text_rK` is the share of photos with one of their own texts among their best K, and `image_rK` that of
    texts with their photo among their best K.
    """
    own = torch.arange(len(scores))[:, None] == owners
    true, wrong = scores.masked_fill(~own, -torch.inf), scores.masked_fill(own, -torch.inf)
    ahead = {name: (~(wrong < true.amax(axis, True))).sum(axis) for name, axis in (("text", 1), ("image", 0))}
    return {f"{name}_r{k}": 100 * (ahead[name] < k).double().mean().item() for name in ahead for k in RANKS}
