"""The frozen image encoder that turns an image into one query per region."""

import math
from dataclasses import field
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import nn
from transformers import PreTrainedConfig

from kaug_hf import int8
from kaug_hf.errors import InputError
from kaug_hf.knowledge.encoders import DEFAULT_ENCODER, VISION_TOWERS, backend_of, canonical_name
from kaug_hf.knowledge.encoders.base import VisionTower
from kaug_hf.knowledge.pixels import RegionPixels
from kaug_hf.knowledge.regions import REGION_SETS, patch_coverage, regions_of
from kaug_hf.runtime import best_device, best_dtype

MODES = ("patch_means", "one_pass", "crops")
# For `patch_means`: the power of a patch's salience, and the whole image's weight in each region.
_SHARPNESS, _CONTEXT = 0.5, 0.3


class RetrieverConfig(PreTrainedConfig):
    """The defaults describe the default encoder. `Retriever.from_encoder` fills them in for any other.

    Args:
        encoder: The encoder's name, which a store must share.
        tower: The vision tower's own settings.
        preprocessing: The encoder's image preprocessing.
        regions: The region sets to query, in order.
        mode: `crops` encodes real crops. The others encode the image once: `patch_means` gives the pooling
            head a weighted mean of each region's patches, and `one_pass` lets it attend to them.
    """

    model_type = "kaug_retriever"

    encoder: str = DEFAULT_ENCODER
    backend: str = "siglip"
    tower: dict[str, Any] = field(default_factory=dict)
    preprocessing: dict[str, Any] = field(
        default_factory=lambda: {
            "size": 224,
            "mean": [0.5] * 3,
            "std": [0.5] * 3,
            "resample": 2,
            "squash": True,
        }
    )
    embed_dim: int = 768
    patch_dim: int = 768
    regions: list[str] = field(default_factory=lambda: list(REGION_SETS))
    mode: str = "patch_means"

    def __post_init__(self, **kwargs: Any) -> None:
        regions_of(self.regions)
        if self.mode not in MODES:
            raise InputError(f"unknown retrieval mode {self.mode!r}; choose from {', '.join(MODES)}")
        super().__post_init__(**kwargs)

    @property
    def pixel_settings(self) -> dict[str, Any]:
        """The arguments of the `RegionPixels` that feeds this retriever. Processors save them."""
        return {**self.preprocessing, "crops": list(self.regions) if self.mode == "crops" else None}


class ImageFeatures(NamedTuple):
    queries: torch.Tensor  # [images, regions, embed_dim], float32 unit vectors
    patches: torch.Tensor  # [images, patches, patch_dim], of the first crop: the whole image


class Retriever(nn.Module):
    def __init__(self, config: RetrieverConfig, tower: VisionTower | None = None) -> None:
        super().__init__()
        self.config = config
        self.tower = tower or VISION_TOWERS[config.backend](config.tower)
        self.regions = regions_of(config.regions)
        self.requires_grad_(False).eval()

    @classmethod
    def from_encoder(
        cls, encoder: str | Path = DEFAULT_ENCODER, dtype: torch.dtype = torch.float32, **options: Any
    ) -> Self:
        """Load a pretrained vision tower. `options` are `regions` and `mode`."""
        name = canonical_name(encoder)
        backend = backend_of(name)
        tower, preprocessing = VISION_TOWERS[backend].load(name, dtype)
        # Otherwise a model that takes this tower would initialise it, if it is not from transformers.
        for module in tower.modules():
            module._is_hf_initialized = True  # type: ignore[assignment]
        if not tower.has_pooling_head:
            options["mode"] = "crops"
        config = RetrieverConfig(
            encoder=name,
            backend=backend,
            tower=tower.settings,
            preprocessing=preprocessing,
            embed_dim=tower.embed_dim,
            patch_dim=tower.patch_dim,
            **options,
        )
        return cls(config, tower)

    @classmethod
    def fastest(cls, encoder: str | Path = DEFAULT_ENCODER, **options: Any) -> Self:
        """`from_encoder`, on the best device and in the best precision."""
        device = best_device()
        return int8.allowed(cls.from_encoder(encoder, best_dtype(device), **options).to(device))

    @property
    def pixels(self) -> RegionPixels:
        return RegionPixels(**self.config.pixel_settings)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @torch.no_grad()
    def forward(self, pixel_values: torch.Tensor) -> ImageFeatures:
        """Encode what `RegionPixels` gives: [images, crops, 3, size, size]."""
        crops = len(self.regions) if self.config.mode == "crops" else 1
        if pixel_values.ndim != 5 or pixel_values.shape[1] != crops:
            raise InputError(
                f"the retriever reads {crops} crop(s) per image but got pixels of shape "
                f"{tuple(pixel_values.shape)}; use the processor saved with this model"
            )
        pixels = pixel_values.flatten(0, 1).to(next(self.parameters()))
        # A CPU is fastest while the activations fit in its cache.
        with int8.products(self.tower):
            outputs = [self.tower(chunk) for chunk in pixels.split(8 if pixels.is_cpu else 256)]
        embeddings, patches = (torch.cat(parts) for parts in zip(*outputs, strict=True))
        if self.config.mode == "crops":
            queries, patches = embeddings.unflatten(0, (-1, crops)), patches[::crops]
        else:
            queries = self._pool(embeddings, patches)
        return ImageFeatures(_unit(queries).contiguous(), patches)

    def _pool(self, embeddings: torch.Tensor, patches: torch.Tensor) -> torch.Tensor:
        coverage = patch_coverage(self.regions, math.isqrt(patches.shape[1]))
        bias = coverage.log().to(patches)
        if self.config.mode == "one_pass":
            return self.tower.pool(patches, bias)
        # Left to choose, each head reads a few patches that sum up the whole image, wherever they lie.
        means = (bias + _SHARPNESS * self.tower.salience(patches)[:, None]).softmax(-1) @ patches
        local = self.tower.pool(means.flatten(0, 1)[:, None], means.new_zeros(1, 1))
        is_part = (coverage < 1).any(1, keepdim=True).to(patches.device)
        return _unit(local).view(*means.shape[:2], -1) * is_part + _CONTEXT * _unit(embeddings)[:, None]


def _unit(vectors: torch.Tensor) -> torch.Tensor:
    return nn.functional.normalize(vectors.float(), dim=-1)
