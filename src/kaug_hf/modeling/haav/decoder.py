"""The hierarchical decoder layer: tokens within a view, then encoder levels, then views."""

from collections.abc import Sequence

from torch import Tensor, nn
from transformers import Cache
from transformers.modeling_layers import GradientCheckpointingLayer

from kaug_hf.modeling.haav.config import HAAVConfig
from kaug_hf.modeling.layers.attention import CausalAttention, CrossAttention, KeyValues, SetAttention
from kaug_hf.modeling.layers.gates import GatedSum, Pooling
from kaug_hf.modeling.layers.sublayers import FeedForward


class HierarchicalLayer(GradientCheckpointingLayer):
    def __init__(self, config: HAAVConfig, index: int) -> None:
        super().__init__()
        spec = config.layer_spec
        self.self_attention = CausalAttention(spec, index)
        self.cross_attention = CrossAttention(spec)
        self.level_attention = SetAttention(spec) if config.encoder_layers > 1 else None
        self.view_attention: nn.Module
        if config.view_aggregation == "attention":
            self.view_attention = SetAttention(spec)
        elif config.view_aggregation == "gate":
            self.view_attention = GatedSum(spec, 1)
        else:
            self.view_attention = Pooling(use_max=config.view_aggregation == "max")
        self.feed_forward = FeedForward(spec)

    def forward(
        self, states: Tensor, mask: Tensor, views: Sequence[KeyValues], images: int, cache: Cache | None
    ) -> tuple[Tensor, Tensor]:
        """Returns the new states and the weight of each view, (rows, heads, words, views)."""
        states = self.self_attention(states, mask, cache)  # (rows, words, size)
        readings = self.cross_attention(states, views, images)  # (views, levels, rows, words, size)
        if self.level_attention is None:
            readings = readings.squeeze(1)
        else:
            readings, _ = self.level_attention(states, readings)  # (views, rows, words, size)
        states, weights = self.view_attention(states, readings)
        return self.feed_forward(states), weights.permute(1, 3, 2, 0)
