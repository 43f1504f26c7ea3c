"""The meshed decoder layer: one cross-attention reads every encoder level, and a gate weighs each."""

from collections.abc import Sequence

from torch import Tensor
from transformers import Cache
from transformers.modeling_layers import GradientCheckpointingLayer

from kaug_hf.modeling.layers.attention import CausalAttention, CrossAttention, KeyValues
from kaug_hf.modeling.layers.gates import GatedSum
from kaug_hf.modeling.layers.sublayers import FeedForward
from kaug_hf.modeling.xmodal_ctx.config import XmodalCtxConfig


class MeshedLayer(GradientCheckpointingLayer):
    def __init__(self, config: XmodalCtxConfig, index: int) -> None:
        super().__init__()
        spec = config.layer_spec
        self.self_attention = CausalAttention(spec, index)
        self.cross_attention = CrossAttention(spec)
        self.mesh = GatedSum(spec, config.encoder_layers)
        self.feed_forward = FeedForward(spec)

    def forward(
        self, states: Tensor, mask: Tensor, views: Sequence[KeyValues], images: int, cache: Cache | None
    ) -> tuple[Tensor, Tensor]:
        """Returns the new states and each level's mean gate, (rows, 1, words, levels)."""
        states = self.self_attention(states, mask, cache)  # (rows, words, size)
        readings = self.cross_attention(states, views, images)[0]  # (levels, rows, words, size)
        states, gates = self.mesh(states, readings)
        return self.feed_forward(states), gates.permute(1, 3, 2, 0)
