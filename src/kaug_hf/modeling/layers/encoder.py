"""The memory-augmented encoder of the meshed-memory transformer."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from kaug_hf.modeling.layers.attention import MemoryAttention
from kaug_hf.modeling.layers.sublayers import FeedForward, LayerSpec


class EncoderLayer(GradientCheckpointingLayer):
    def __init__(self, spec: LayerSpec, slots: int) -> None:
        super().__init__()
        self.attention = MemoryAttention(spec, slots)
        self.feed_forward = FeedForward(spec)

    def forward(self, states: Tensor, mask: Tensor, lengths: Sequence[int]) -> Tensor:
        return self.feed_forward(self.attention(states, mask, lengths))


class MemoryEncoder(nn.Module):
    """Encodes each view on its own, with the same weights, and keeps every layer's output."""

    def __init__(self, spec: LayerSpec, layers: int, slots: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EncoderLayer(spec, slots) for _ in range(layers))
        self.norm = spec.final_norm()

    def forward(self, states: Tensor, mask: Tensor, lengths: Sequence[int]) -> Tensor:
        """(images, tokens, size) -> (levels, images, tokens, size)"""
        levels = []
        for layer in self.layers:
            states = layer(states, mask, lengths)
            levels.append(states)
        return self.norm(torch.stack(levels))
