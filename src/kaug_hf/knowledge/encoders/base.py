"""What every dual encoder offers: a vision tower and a text tower with one embedding space."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import torch
from torch import nn


class TowerOutput(NamedTuple):
    embeddings: torch.Tensor  # [images, embed_dim], not normalised
    patches: torch.Tensor  # [images, patches, patch_dim], with no class token


class VisionTower(nn.Module, ABC):
    """The image half. `settings` is JSON, and `cls(settings)` rebuilds the tower without its weights."""

    settings: dict[str, Any]
    embed_dim: int
    patch_dim: int
    has_pooling_head: bool = False

    @classmethod
    @abstractmethod
    def load(cls, name: str, dtype: torch.dtype) -> tuple[Self, dict[str, Any]]:
        """The pretrained tower, and the arguments of its `RegionPixels`."""

    @abstractmethod
    def forward(self, pixels: torch.Tensor) -> TowerOutput: ...

    def pool(self, patches: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        """Run the pooling head under each row of an attention bias [regions, patches]."""
        raise TypeError(f"{type(self).__name__} has no pooling head")

    def salience(self, patches: torch.Tensor) -> torch.Tensor:
        """The pooling head's attention logit for each patch, averaged over its heads, up to a constant."""
        raise TypeError(f"{type(self).__name__} has no pooling head")


class TextTower(nn.Module, ABC):
    """The text half, built from an encoder's name and a dtype."""

    @abstractmethod
    def count_truncated(self, texts: list[str]) -> int: ...

    @abstractmethod
    def forward(self, texts: list[str]) -> torch.Tensor:
        """Returns [texts, embed_dim], not normalised."""
