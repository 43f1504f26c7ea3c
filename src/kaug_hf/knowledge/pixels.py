"""Photos to the pixels that a retriever reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from kaug_hf.data.images import map_photos, open_image
from kaug_hf.knowledge.regions import regions_of


@dataclass(frozen=True)
class RegionPixels:
    """An encoder's own preprocessing, applied to the whole image or to each real crop.

    Args:
        size: The side of the square input.
        squash: Resize to the square whatever the shape; otherwise keep the central square.
        crops: The region sets to cut. None gives the whole image alone, for one-pass retrieval.
    """

    size: int
    mean: Sequence[float]
    std: Sequence[float]
    resample: int
    squash: bool
    crops: Sequence[str] | None = None

    def open(self, source: Any) -> Image.Image:
        """Open a photo, decoding a large JPEG no finer than its smallest region needs."""
        return open_image(source, min_size=self.size * (5 if self.crops else 2))

    def __call__(self, images: Sequence[Any]) -> torch.Tensor:
        """Returns float32 pixels, [images, crops, 3, size, size]."""
        squares = np.array(map_photos(self._squares, images))
        pixels = torch.from_numpy(squares).permute(0, 1, 4, 2, 3).contiguous().float()
        mean, std = (255 * torch.tensor(values)[:, None, None] for values in (self.mean, self.std))
        return pixels.sub_(mean).div_(std)

    def _squares(self, source: Any) -> list[np.ndarray]:
        image, regions = self.open(source), regions_of(self.crops or ["whole"])
        return [self._square(image.crop(region.pixel_box(*image.size))) for region in regions]

    def _square(self, image: Image.Image) -> np.ndarray:
        box = None
        if not self.squash:
            # The same pixels as resizing then cropping, without enlarging all of a thin panorama.
            short = min(image.size)
            resized = [side * self.size // short for side in image.size]
            (left, right), (top, bottom) = (
                ((new - self.size) // 2 * old / new, ((new - self.size) // 2 + self.size) * old / new)
                for old, new in zip(image.size, resized, strict=True)
            )
            box = (left, top, right, bottom)
        return np.asarray(image.resize((self.size, self.size), self.resample, box))
