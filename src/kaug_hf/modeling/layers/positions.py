"""Where a token stands: position codes, and captions packed end to end."""

import torch
from torch import Tensor

IGNORE = -100


def sinusoid(positions: Tensor, size: int) -> Tensor:
    """(...) integers -> (..., size) float32 codes, sines and cosines interleaved."""
    angles = positions[..., None] * 10_000 ** (-torch.arange(0, size, 2, device=positions.device) / size)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)


def teacher_inputs(labels: Tensor, start_id: int, end_id: int, pad_id: int) -> tuple[Tensor, Tensor]:
    """The input ids and positions that predict `labels`, whose rows hold one or more ended captions."""
    previous = torch.cat([torch.full_like(labels[:, :1], end_id), labels[:, :-1]], 1)
    starts = previous == end_id
    columns = torch.arange(labels.shape[1], device=labels.device)
    positions = columns - (columns * starts).cummax(1).values
    return previous.masked_fill(starts, start_id).masked_fill(previous == IGNORE, pad_id), positions


def causal_mask(positions: Tensor, past: int) -> Tensor:
    """(rows, 1, new, past + new): a token at position p sees itself and the p columns before it.

    That one rule keeps packed captions apart and hides left padding.
    """
    columns = torch.arange(past + positions.shape[1], device=positions.device)
    distance = columns[past:, None] - columns
    return ((distance >= 0) & (distance <= positions[..., None]))[:, None]
