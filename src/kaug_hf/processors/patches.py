"""Photos to the patches that a single-stream transformer reads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F


@dataclass(frozen=True)
class PatchPixels:
    """Resizes a photo to whole patches, in its own aspect ratio as nearly as they allow.

    Args:
        short_side: The shorter edge's length, unless the longer would then pass `long_side`.
    """

    patch_size: int
    short_side: int
    long_side: int
    mean: Sequence[float]
    std: Sequence[float]

    def __call__(self, images: Sequence[Image.Image]) -> dict[str, torch.Tensor]:
        """`patches` (images, most patches, 3 × patch_size²), padded, and each one's rows and columns."""
        patches, grids = zip(*map(self._cut, images), strict=True)
        return {"patches": torch.stack(patches), "patch_grid": torch.tensor(grids)}

    def _cut(self, image: Image.Image) -> tuple[torch.Tensor, tuple[int, int]]:
        size = self.patch_size
        short, long = self.short_side // size, self.long_side // size
        scale = min(short / min(image.size), long / max(image.size))
        columns, rows = (max(round(side * scale), 1) for side in image.size)
        resized = image.resize((columns * size, rows * size), Image.Resampling.BICUBIC)
        pixels = (torch.from_numpy(np.array(resized)) / 255 - torch.tensor(self.mean)) / torch.tensor(
            self.std
        )
        # Each patch is channels, rows, columns, as in a convolution's kernel.
        patches = pixels.view(rows, size, columns, size, 3).permute(0, 2, 4, 1, 3).reshape(rows * columns, -1)
        return F.pad(patches, (0, 0, 0, short * long - len(patches))), (rows, columns)
