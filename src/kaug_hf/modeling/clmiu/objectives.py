"""The losses that read whole captions: the four of pre-training, and OSCAR's sampled one."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

from kaug_hf.modeling.captioner.features import Features
from kaug_hf.modeling.clmiu.config import PATCHES_VIEW
from kaug_hf.modeling.clmiu.corruption import mask_blocks, mask_tokens, swap_images
from kaug_hf.modeling.clmiu.pairs import PairReading, Pairs, read_pairs
from kaug_hf.modeling.clmiu.stream import Context
from kaug_hf.modeling.clmiu.transport import cosine_costs, transport_plan

if TYPE_CHECKING:
    from kaug_hf.modeling.clmiu.model import CLMIUModel

_WEIGHTS = {"alignment": 0.1}

Losses = dict[str, Tensor]


def total(losses: Losses) -> Tensor:
    return torch.stack([loss * _WEIGHTS.get(name, 1) for name, loss in losses.items()]).sum()


def stage_losses(
    model: "CLMIUModel", views: Features, context: Context, pairs: Pairs, image_ids: Sequence[str] | None
) -> tuple[Context, Losses]:
    """The stage's losses but for the one-pass caption loss, and the context, remembered if they needed it."""
    config, losses = model.config, {}
    if not (model.training or config.pretraining):
        return context, {}
    if not config.image_sees_text:
        context = model.decoder.remember(context, finish=config.pretraining)
    if model.matching_head is not None:
        losses = matching_losses(model, views, context, pairs, image_ids)
    if config.pretraining:
        losses |= masked_losses(model, views, context, pairs)
    elif config.caption_masking == "sampled":
        losses["caption"], _ = masked_token_loss(model, model.decoder.remember(context), pairs, causal=True)
    return context, losses


def matching_losses(
    model: "CLMIUModel", views: Features, context: Context, pairs: Pairs, image_ids: Sequence[str] | None
) -> Losses:
    """Matching and alignment, from one unmasked pass in which half the captions get another image."""
    swapped = pairs._replace(images=swap_images(pairs.images))
    numbers = {name: number for number, name in enumerate(image_ids or ())}
    names = pairs.images.new_tensor([numbers[name] for name in image_ids or ()] or range(context.images))
    matched = names[swapped.images] == names[pairs.images]
    reading = read_pairs(model.decoder, context, swapped)
    # A batch of one image has no wrong pair, and would only teach the head to say yes.
    weight = (~matched).any()
    losses = {"matching": F.cross_entropy(model.score_pairs(reading.words).float(), matched.long()) * weight}
    if "alignment" in model.config.losses:
        costs, plan = align(model, views, swapped, reading)
        losses["alignment"] = ((costs * plan).sum((1, 2)) * (2 * matched - 1)).mean() * weight
    return losses


def align(model: "CLMIUModel", views: Features, pairs: Pairs, reading: PairReading) -> tuple[Tensor, Tensor]:
    """The costs and the transport plan, (captions, tokens, patches). [CLS] and [SEP] send nothing."""
    real = views[f"{model.config.main_view}_mask"][pairs.images]
    patches = model.decoder.norm(reading.image_levels[-1][:, : real.shape[1]])[reading.passes]
    costs = cosine_costs(reading.words, patches)
    return costs, transport_plan(costs, F.pad(pairs.real[:, 2:], (1, 1)), real)


def masked_losses(model: "CLMIUModel", views: Features, context: Context, pairs: Pairs) -> Losses:
    """Masked tokens and GMML, from one pass in which both the text and the image have holes."""
    config, name = model.config, model.config.main_view
    if model.reconstruction_head is not None:
        clean = views[name]
        square = pairs.ids.new_full((len(clean), 2), math.isqrt(clean.shape[1]))
        hidden = mask_blocks(views["patch_grid"] if name == PATCHES_VIEW else square, clean.shape[1])
        context = model.embed_views({**views, name: clean * ~hidden[..., None]}, like=context)
        if not config.image_sees_text:
            context = model.decoder.remember(context, finish=True)
    loss, reading = masked_token_loss(model, context, pairs)
    if model.reconstruction_head is None:
        return {"masked_token": loss}
    levels = [
        reading.image_levels[index][:, : clean.shape[1]] for index in config.indices("reconstruction_layers")
    ]
    if name != PATCHES_VIEW:
        clean = model.view_encoder.get_submodule(f"projections.{name}.standardize")(clean)
    if config.image_sees_text:
        clean, hidden = clean[pairs.images], hidden[pairs.images]
    restored = model.reconstruction_head(_rounded(torch.stack(levels).mean(0)[hidden]))[: int(hidden.sum())]
    return {"masked_token": loss, "reconstruction": F.l1_loss(restored.float(), clean[hidden].float())}


def masked_token_loss(
    model: "CLMIUModel", context: Context, pairs: Pairs, causal: bool = False
) -> tuple[Tensor, PairReading]:
    config = model.config
    ids, chosen = mask_tokens(pairs.ids, pairs.real, config.mask_token_id, config.vocab_size)
    reading = read_pairs(model.decoder, context, pairs._replace(ids=ids), causal)
    targets = pairs.ids[chosen]
    logits = model.score_tokens(_rounded(reading.words[chosen]))[: len(targets)]
    return F.cross_entropy(logits.float(), targets, label_smoothing=config.label_smoothing), reading


def _rounded(rows: Tensor) -> Tensor:
    """On a CPU, kernels are compiled and kept for every distinct shape, so shapes should be few."""
    return F.pad(rows, (0, 0, 0, -len(rows) % 32))
