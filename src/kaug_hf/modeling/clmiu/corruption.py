"""What pre-training hides or swaps."""

import torch
from torch import Tensor

_MASKED_SHARE, _MOST_MASKED = 0.15, 3
_BLOCK_SIDE, _COVERED = 0.3, 0.5
_BLOCKS = 128  # about 30 cover half


def mask_tokens(ids: Tensor, real: Tensor, mask_id: int, vocab_size: int) -> tuple[Tensor, Tensor]:
    """Choose 15% of each row, from 1 to 3 tokens and never [CLS]. Returns the new ids and the choice.

    Of those chosen, 80% become [MASK], 10% a random token, and 10% stay.
    """
    counts = (_MASKED_SHARE * real.sum(1, keepdim=True)).round().clamp(1, _MOST_MASKED)
    draws = torch.rand(ids.shape, device=ids.device).masked_fill(~real, 2)
    draws[:, 0] = 2
    chosen = draws.argsort(1).argsort(1) < counts
    fate = torch.rand(ids.shape, device=ids.device)
    replaced = torch.where(
        fate < 0.8, mask_id, torch.where(fate < 0.9, torch.randint_like(ids, vocab_size), ids)
    )
    return torch.where(chosen, replaced, ids), chosen


def swap_images(images: Tensor) -> Tensor:
    """Pass round the images of half the captions, whose images are in order. Each keeps as many captions."""
    count = len(images) // 2
    chosen = torch.randperm(len(images), device=images.device)[: max(count, 2)].sort().values
    return images.index_copy(0, chosen, images[chosen].roll(len(chosen) // 2))


def mask_blocks(grids: Tensor, patches: int) -> Tensor:
    """GMML: rectangles, each side up to 30% of the grid's, until half is covered.

    `grids` (images, 2) holds rows and columns. Returns (images, patches), false at padding.
    """
    sides = grids[:, None, None]  # (images, blocks, patches, 2)
    size_draws, place_draws = torch.rand(2, len(grids), _BLOCKS, 1, 2, device=grids.device)
    sizes = 1 + (size_draws * (_BLOCK_SIDE * sides).floor()).long()
    starts = (place_draws * (sides - sizes + 1)).long()
    index = torch.arange(patches, device=grids.device)
    cells = torch.stack([index // grids[:, 1:], index % grids[:, 1:]], -1)[:, None]
    covered = ((cells >= starts) & (cells < starts + sizes)).all(-1).cumsum(1) > 0
    short = covered.sum(2) < _COVERED * grids.prod(1, keepdim=True)
    return covered[torch.arange(len(grids)), short.sum(1).clamp(max=_BLOCKS - 1)]
