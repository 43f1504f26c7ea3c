"""From a frozen encoder's vectors to the captioner's width."""

import torch
from torch import Tensor, nn

from kaug_hf.modeling.layers.dropout import Dropout


class Standardize(nn.Module):
    """Fixed per-channel statistics. Frozen features share a large mean that would drown what differs."""

    mean: Tensor
    std: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("std", torch.ones(size))

    def fit(self, vectors: Tensor) -> None:
        """Measure the statistics of (count, size) vectors."""
        if len(vectors) < 2:
            return
        std, mean = torch.std_mean(vectors.float(), 0)
        self.mean.copy_(mean)
        # A channel that hardly varies in the sample must not explode on another photo.
        self.std.copy_(std.clamp(min=0.1 * float(vectors.float().square().mean().sqrt()) + 1e-6))

    def forward(self, vectors: Tensor) -> Tensor:
        return ((vectors - self.mean) / self.std).to(vectors.dtype)  # DeepSpeed casts no buffers


class Projection(nn.Module):
    def __init__(self, input_size: int, size: int, dropout: float, standardize: bool = False) -> None:
        super().__init__()
        self.standardize = Standardize(input_size) if standardize else nn.Identity()
        self.norm = nn.LayerNorm(input_size)
        self.linear = nn.Linear(input_size, size)
        self.dropout = Dropout(dropout)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.dropout(self.linear(self.norm(self.standardize(vectors))))
