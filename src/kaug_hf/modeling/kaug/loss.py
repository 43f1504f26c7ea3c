"""The training loss, with logits only where there are labels."""

from typing import Any

import torch
from torch.nn import functional as F

from kaug_hf.modeling.kaug import hosts
from kaug_hf.modeling.kaug.packing import pack
from kaug_hf.modeling.kaug.splice import Spliced
from kaug_hf.modeling.layers.positions import IGNORE


def answer_logits(
    host: Any, prompts: Spliced, scored: torch.Tensor, mask: torch.Tensor | None, slots: torch.Tensor | None
) -> torch.Tensor:
    """The logits that follow the caller's `scored` tokens: (count, vocabulary)."""
    text = host.config.get_text_config()
    # Rows are joined by a mask of our own, which has no window and which flash attention cannot take.
    window = getattr(text, "sliding_window", None) or torch.inf
    needed = [0] * len(scored)
    if (
        slots is not None
        and text._attn_implementation in ("sdpa", "eager")
        and prompts.mask.shape[1] <= window
    ):
        before = (slots.cumsum(dim=1) == 0) * (1 if mask is None else mask)
        needed = (before.sum(dim=1) * slots.any(dim=1)).tolist()
    packed = pack(prompts, needed)
    places, repeats = packed.places[scored].unique(return_inverse=True)
    keep = torch.zeros_like(packed.positions, dtype=torch.bool)
    keep.view(-1)[places] = True
    output = hosts.language_model(host)(
        inputs_embeds=packed.embeds,
        attention_mask=packed.mask,
        position_ids=packed.positions,
        logits_to_keep=keep,
        use_cache=False,
    )
    return output.logits[repeats.to(output.logits.device)]


def token_loss(
    logits: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor | None, count: Any
) -> torch.Tensor:
    """`logits` has a row for each real target. `count` is those of all processes' accumulated batches."""
    real = targets != IGNORE
    losses = F.cross_entropy(logits.float(), targets[real].to(logits.device), reduction="none")
    if weights is not None:
        losses = losses * weights.to(real.device).expand_as(real)[real].to(losses)
    return losses.sum() / torch.as_tensor(len(losses) if count is None else count).to(losses).clamp(min=1)
