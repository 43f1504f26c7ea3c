"""Optimal transport between a caption's words and a photo's patches."""

import torch
from torch import Tensor
from torch.nn import functional as F

_STEP = 0.5


def cosine_costs(words: Tensor, patches: Tensor) -> Tensor:
    """(pairs, words, size) and (pairs, patches, size) -> float32 (pairs, words, patches)"""
    with torch.autocast(words.device.type, enabled=False):
        return 1 - F.normalize(words.float(), dim=-1) @ F.normalize(patches.float(), dim=-1).mT


@torch.no_grad()
def transport_plan(costs: Tensor, words: Tensor, patches: Tensor, iterations: int = 50) -> Tensor:
    """IPOT (Xie et al., 2020): each real word sends an equal mass, and each real patch takes one.

    `words` (pairs, words) and `patches` (pairs, patches) are false at padding, where the plan is zero.
    """
    sent, taken = (real / real.sum(1, keepdim=True).clamp(min=1) for real in (words, patches))
    sent, taken = sent[:, :, None], taken[:, None]
    kernel, plan, by_word = (-costs / _STEP).exp(), (sent * taken > 0).float(), sent
    for _ in range(iterations):
        # Without the floor, the losers sink into denormal numbers, on which a CPU is very slow.
        plan = F.threshold(kernel * plan, 1e-30, 0, inplace=True)
        by_patch = taken / (plan * by_word).sum(1, keepdim=True).clamp(min=1e-30)
        plan *= by_patch
        by_word = sent / plan.sum(2, keepdim=True).clamp(min=1e-30)
        plan *= by_word
    return plan
