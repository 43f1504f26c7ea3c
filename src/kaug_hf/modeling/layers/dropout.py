"""Dropout of elements and of whole tokens."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """`nn.Dropout`, with four decisions cut from each random number on a CPU, whose generator is serial."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or not 0 < self.p < 1 or input.device.type != "cpu":
            return super().forward(input)
        bits = torch.empty((input.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: input.numel()].view(input.shape)
        keep = (draws >= int(self.p * 2**16) - 2**15).view(torch.uint8).to(input.dtype)
        return input * keep * (1 / (1 - self.p))


def drop_some(present: Tensor, probability: float) -> Tensor:
    """Clear each true flag with this probability, but never the last one along the last axis."""
    draws = torch.rand(present.shape, device=present.device).masked_fill(~present, -1)
    return present & ((draws >= probability) | (draws == draws.amax(-1, keepdim=True)))


def spoil(vectors: Tensor, probability: float) -> Tensor:
    """For this share of the rows of (rows, ..., size), turn most vectors into zeros or into noise."""
    rows = (torch.rand(len(vectors), device=vectors.device) < probability).nonzero()[:, 0]
    if not len(rows):
        return vectors
    chosen = vectors[rows]
    share, kind = torch.rand(2, len(rows), *[1] * (vectors.ndim - 1), device=vectors.device)
    hit = torch.rand(*chosen.shape[:-1], 1, device=vectors.device) < 0.5 + share / 2
    noise = torch.randn_like(chosen) * chosen.std() * (kind < 0.5)
    return vectors.index_copy(0, rows, torch.where(hit, noise, chosen))
