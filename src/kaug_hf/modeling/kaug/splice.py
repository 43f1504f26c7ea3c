"""Putting hints into a batch of embedded prompts."""

from typing import NamedTuple

import torch
from torch.nn.utils.rnn import pad_sequence


class Spliced(NamedTuple):
    embeds: torch.Tensor  # [rows, length, dim], padded on the left
    mask: torch.Tensor  # [rows, length]
    # [rows, caller's length]: where the logits that follow each of the caller's tokens are
    places: torch.Tensor


def splice(embeds: torch.Tensor, mask: torch.Tensor, hints: list[dict[int, torch.Tensor]]) -> Spliced:
    """Insert each row's hints [tokens, dim] after the positions that key them, and drop its padding."""
    widths = mask.long().clone()
    rows = []
    for row, after in enumerate(hints):
        parts, start = [], 0
        for position, hint in sorted(after.items()):
            parts += [embeds[row, start : position + 1][mask[row, start : position + 1].bool()], hint]
            widths[row, position] += len(hint)
            start = position + 1
        rows.append(torch.cat([*parts, embeds[row, start:][mask[row, start:].bool()]]))
    padded = pad_sequence(rows, batch_first=True, padding_side="left")
    padding = padded.shape[1] - widths.sum(dim=1, keepdim=True)
    attended = torch.arange(padded.shape[1], device=mask.device) >= padding
    return Spliced(padded, attended.long(), (padding + widths.cumsum(dim=1) - 1).clamp(min=0))
