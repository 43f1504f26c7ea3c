"""Where the regions of an image lie: the whole, five crops and nine crops."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from kaug_hf.errors import InputError


class Region(NamedTuple):
    """A named box, as (left, top, right, bottom) fractions of the image."""

    name: str
    box: tuple[float, float, float, float]

    def pixel_box(self, width: int, height: int) -> tuple[int, int, int, int]:
        # The papers floor the nine crops' edges and round the others.
        nudge = 1e-6 if self.name.startswith("nine") else 0.5
        left, top, right, bottom = (
            int(edge * side + nudge) for edge, side in zip(self.box, (width, height) * 2, strict=True)
        )
        left, top = min(left, width - 1), min(top, height - 1)
        return left, top, max(right, left + 1), max(bottom, top + 1)


_THIRDS = ((0.0, 0.4), (0.3, 0.7), (0.6, 1.0))

REGION_SETS = {
    "whole": (Region("whole", (0.0, 0.0, 1.0, 1.0)),),
    "five": (
        Region("five/top-left", (0.0, 0.0, 0.6, 0.6)),
        Region("five/top-right", (0.4, 0.0, 1.0, 0.6)),
        Region("five/bottom-left", (0.0, 0.4, 0.6, 1.0)),
        Region("five/bottom-right", (0.4, 0.4, 1.0, 1.0)),
        Region("five/centre", (0.2, 0.2, 0.8, 0.8)),
    ),
    "nine": tuple(
        Region(f"nine/{row}-{column}", (left, top, right, bottom))
        for row, (top, bottom) in zip(("top", "middle", "bottom"), _THIRDS, strict=True)
        for column, (left, right) in zip(("left", "centre", "right"), _THIRDS, strict=True)
    ),
}


def regions_of(sets: Sequence[str]) -> list[Region]:
    if not sets or not set(sets) <= set(REGION_SETS):
        raise InputError(f"unknown regions {sets!r}; choose a list from {', '.join(REGION_SETS)}")
    return [region for name in sets for region in REGION_SETS[name]]


def patch_coverage(regions: Sequence[Region], side: int) -> torch.Tensor:
    """The share of each patch of a side x side grid that lies in each region: [regions, side * side]."""
    boxes = torch.tensor([region.box for region in regions], dtype=torch.float32)[:, :, None] * side
    starts = torch.arange(side)
    # [regions, 2, side]: overlap with each column, then with each row
    overlap = (boxes[:, 2:].minimum(starts + 1) - boxes[:, :2].maximum(starts)).clamp(min=0)
    return (overlap[:, 1, :, None] * overlap[:, 0, None, :]).flatten(1)
