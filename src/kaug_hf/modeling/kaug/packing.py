"""Training rows about one image, packed so that the language model reads what they share only once."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from kaug_hf.modeling.kaug.splice import Spliced


class Packed(NamedTuple):
    embeds: Tensor  # [packs, length, dim], padded on the right
    mask: Tensor  # [packs, length] if no rows were joined, or else additive, [packs, 1, length, length]
    positions: Tensor  # [packs, length]
    places: Tensor  # as `Spliced.places`, but counted through all the packs


def pack(prompts: Spliced, needed: list[int]) -> Packed:
    """Join a row to the one before, if they begin with `needed` equal embeddings. 0 never joins.

    A joined row adds only its own ending, which attends to its own beginning and to no other row's ending.
    """
    device = prompts.embeds.device
    rows = [row[mask.bool()] for row, mask in zip(prompts.embeds, prompts.mask, strict=True)]
    packs: list[list[Tensor]] = []
    paths: list[tuple[int, int, Tensor]] = []  # a row's pack, the tokens it shares, and where they all are
    for index, row in enumerate(rows):
        shared = _common_start(rows[index - 1], row) if index and needed[index] else 0
        if not 0 < needed[index] <= shared:
            shared = 0
            packs.append([])
        own = sum(map(len, packs[-1])) + torch.arange(len(row) - shared, device=device)
        paths.append((len(packs) - 1, shared, torch.cat([paths[-1][2][:shared], own]) if shared else own))
        packs[-1].append(row[shared:])
    embeds = pad_sequence([torch.cat(parts) for parts in packs], batch_first=True)
    # On a CPU, kernels are compiled and kept for every distinct shape.
    embeds = F.pad(embeds, (0, 0, 0, -embeds.shape[1] % 8))
    count, length = embeds.shape[:2]

    positions = torch.zeros(count, length, dtype=torch.long, device=device)
    mask, places = torch.zeros_like(positions), torch.zeros_like(prompts.places)
    for index, (number, _, path) in enumerate(paths):
        positions[number, path], mask[number, path] = torch.arange(len(path), device=device), 1
        padding = prompts.mask.shape[1] - len(path)
        places[index] = number * length + path[(prompts.places[index] - padding).clamp(min=0)]
    if count < len(rows):
        visible = torch.eye(length, dtype=torch.bool, device=device).repeat(count, 1, 1)
        for number, shared, path in paths:
            visible[number, path[shared:, None], path] = path[shared:, None] >= path
        mask = embeds.new_zeros(visible.shape).masked_fill_(~visible, torch.finfo(embeds.dtype).min)[:, None]
    return Packed(embeds, mask, positions, places)


def _common_start(one: Tensor, other: Tensor) -> int:
    length = min(len(one), len(other))
    return int((one[:length] == other[:length]).all(dim=1).cumprod(dim=0).sum())
