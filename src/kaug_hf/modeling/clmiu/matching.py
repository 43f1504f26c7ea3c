"""How well each text fits each photo."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kaug_hf.data.images import as_batch
from kaug_hf.errors import InputError
from kaug_hf.modeling.base import observed
from kaug_hf.modeling.clmiu.model import CLMIUModel
from kaug_hf.modeling.clmiu.pairs import unpack

_IMAGES, _TEXTS = 8, 32  # in one pass


def check_matches(model: Any) -> None:
    if not isinstance(model, CLMIUModel):
        raise InputError(f"a {model.config.model_type} model has no matching head; use one CLMIU checkpoint")
    if model.matching_head is None:
        raise InputError(
            "this checkpoint's last training left out matching; use an earlier stage, such as first-stage/"
        )


def match(model: CLMIUModel, processor: Any, images: Any, texts: str | Sequence[str]) -> Tensor:
    """The probability that a text describes an image, for every pair: (images, texts)."""
    return match_logits(model, processor, images, texts).sigmoid()


def match_logits(model: CLMIUModel, processor: Any, images: Any, texts: str | Sequence[str]) -> Tensor:
    """`match` as log-odds, which still rank where probabilities round to 0 or 1."""
    check_matches(model)
    images, texts = as_batch(images), [texts] if isinstance(texts, str) else list(texts)
    if not images or not texts or not all(text.strip() for text in texts):
        raise InputError("there is nothing to match; give at least one image, and texts that are not empty")
    ids, real, _ = unpack(processor(captions=texts).labels.to(model.device), len(texts), model.config)
    order = real.sum(1).argsort()  # like lengths together, for less padding
    scores = torch.empty(len(images), len(texts))
    with observed(model):
        for start in range(0, len(images), _IMAGES):
            inputs = processor(images[start : start + _IMAGES]).to(model.device)
            context = model.embed_views(model.read_views(**inputs))
            count = context.images
            if not model.config.image_sees_text:
                context = model.decoder.remember(context)
            for some in order.split(_TEXTS):
                width = int(real[some].sum(1).max())
                rows, seen = (part[some, :width].repeat(count, 1) for part in (ids, real))
                own = context if context.layers else context.take(torch.arange(len(rows)) // len(some))
                wrong, true = model.score_pairs(model.decoder.read(own, rows, seen).words).float().cpu().T
                scores[start : start + count, some.cpu()] = (true - wrong).view(count, -1)
    return scores
