"""The meshed decoder layer: one cross-attention reads every encoder level, and a gate weighs each."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from transformers import Cache

from kaug_hf.modeling.layers.attention import CausalAttention, CrossAttention, KeyValues
from kaug_hf.modeling.layers.sublayers import FeedForward
from kaug_hf.modeling.xmodal_ctx.config import XmodalCtxConfig


class MeshedLayer(nn.Module):
    def __init__(self, config: XmodalCtxConfig, index: int) -> None:
        super().__init__()
        spec = config.layer_spec
        self.norm_first = spec.norm_first
        self.self_attention = CausalAttention(spec, index)
        self.cross_attention = CrossAttention(spec)
        self.gates = nn.ModuleList(nn.Linear(2 * spec.size, spec.size) for _ in range(config.encoder_layers))
        self.feed_forward = FeedForward(spec)

    def forward(
        self, states: Tensor, mask: Tensor, views: Sequence[KeyValues], images: int, cache: Cache | None
    ) -> tuple[Tensor, Tensor]:
        """Returns the new states and each level's mean gate, (rows, 1, words, levels)."""
        states = self.self_attention(states, mask, cache)  # (rows, words, size)
        readings = self.cross_attention(states, views, images)[0]  # (levels, rows, words, size)
        enter = self.cross_attention.enter
        asked = enter(states)
        gates = torch.stack(
            [
                gate(torch.cat([asked, read], -1))
                for gate, read in zip(self.gates, enter(readings), strict=True)
            ]
        ).sigmoid()
        # Pre-norm layers need their residual path whole, so only the update is gated.
        kept = states if self.norm_first else 0
        states = kept + (gates * (readings - kept)).sum(0) / len(gates) ** 0.5
        return self.feed_forward(states), gates.mean(-1).permute(1, 2, 0)[:, None]
