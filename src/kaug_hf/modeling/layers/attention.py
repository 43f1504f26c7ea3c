"""The four kinds of attention in the captioners. Masks are true where a key may be seen."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Cache

from kaug_hf.modeling.layers.dropout import Dropout
from kaug_hf.modeling.layers.sublayers import LayerSpec, Sublayer


class KeyValues(NamedTuple):
    """One view, projected for cross-attention. Encoder levels are folded into the first axis."""

    keys: Tensor  # (levels * images, heads, tokens, head size)
    values: Tensor
    mask: Tensor  # (levels * images, 1, 1, tokens)


def attention_scores(queries: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
    scores = (queries * queries.shape[-1] ** -0.5) @ keys.mT
    return scores + scores.new_zeros(mask.shape).masked_fill_(~mask, -torch.inf)


class Attention(Sublayer):
    """The projections and the arithmetic that all four kinds share."""

    def __init__(self, spec: LayerSpec) -> None:
        super().__init__(spec)
        self.heads = spec.heads
        self.q_proj = nn.Linear(spec.size, spec.size)
        self.k_proj = nn.Linear(spec.size, spec.size)
        self.v_proj = nn.Linear(spec.size, spec.size)
        self.o_proj = nn.Linear(spec.size, spec.size)
        self.attention_dropout = Dropout(spec.attention_dropout)

    def split_heads(self, states: Tensor) -> Tensor:
        """(batch, tokens, size) -> (batch, heads, tokens, head size)"""
        return states.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def project_all(self, states: Tensor) -> list[Tensor]:
        states = self.enter(states)
        return [self.split_heads(proj(states)) for proj in (self.q_proj, self.k_proj, self.v_proj)]

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
        """-> (batch, queries, size)"""
        if queries.is_cpu and (self.training or queries.dtype != torch.float32 or queries.shape[2] < 16):
            # The CPU's fused kernel has no dropout, and wins only on many float32 queries.
            mixed = self.attention_dropout(attention_scores(queries, keys, mask).softmax(-1)) @ values
        else:
            dropout = self.attention_dropout.p if self.training else 0.0
            mixed = F.scaled_dot_product_attention(queries, keys, values, mask, dropout)
        return mixed.transpose(1, 2).flatten(2)


class MemoryAttention(Attention):
    """Self-attention within each view, with learned slots appended to its keys and values."""

    def __init__(self, spec: LayerSpec, slots: int) -> None:
        super().__init__(spec)
        self.slot_keys = nn.Parameter(torch.empty(1, slots, spec.size))
        self.slot_values = nn.Parameter(torch.empty(1, slots, spec.size))

    def forward(self, states: Tensor, mask: Tensor, lengths: Sequence[int]) -> Tensor:
        """`states` (images, tokens, size) holds views of these `lengths`, end to end."""
        queries, keys, values = self.project_all(states)
        slots = self.slot_keys.shape[1]
        slot_keys, slot_values = (
            self.split_heads(table * scale**0.5).to(keys.dtype).expand(len(states), -1, -1, -1)
            for table, scale in ((self.slot_keys, keys.shape[-1]), (self.slot_values, slots))
        )
        views = (part.split(list(lengths), 2) for part in (queries, keys, values, mask[:, None]))
        mixed = [
            self.attend(
                q,
                torch.cat([k, slot_keys], 2),
                torch.cat([v, slot_values], 2),
                F.pad(seen, (0, slots), value=True)[:, None],
            )
            for q, k, v, seen in zip(*views, strict=True)
        ]
        return self.leave(states, self.o_proj(torch.cat(mixed, 1)))


class CausalAttention(Attention):
    """The decoder's self-attention."""

    def __init__(self, spec: LayerSpec, layer_index: int) -> None:
        super().__init__(spec)
        self.layer_index = layer_index

    def forward(self, states: Tensor, mask: Tensor, cache: Cache | None) -> Tensor:
        queries, keys, values = self.project_all(states)
        if cache is not None:
            keys, values = cache.update(keys, values, self.layer_index)
        # A static cache returns its empty tail too.
        seen = mask.shape[-1]
        mixed = self.attend(queries, keys[:, :, :seen], values[:, :, :seen], mask)
        return self.leave(states, self.o_proj(mixed))


class CrossAttention(Attention):
    """Reads every view at every encoder level. An image's beams or captions share its keys and values."""

    def project(self, levels: Tensor, mask: Tensor, lengths: Sequence[int]) -> list[KeyValues]:
        """`levels` (levels, images, tokens, size) holds views of these `lengths`, end to end."""
        states = levels.flatten(0, 1)
        keys, values = self.split_heads(self.k_proj(states)), self.split_heads(self.v_proj(states))
        views = (
            part.split(list(lengths), 2) for part in (keys, values, mask.repeat(len(levels), 1)[:, None])
        )
        return [
            KeyValues(k.contiguous(), v.contiguous(), seen[:, None])
            for k, v, seen in zip(*views, strict=True)
        ]

    def forward(self, states: Tensor, views: Sequence[KeyValues], images: int) -> Tensor:
        """(rows, words, size), an image's rows together -> (views, levels, rows, words, size)"""
        levels = len(views[0].keys) // images
        queries = self.q_proj(self.enter(states)).view(images, -1, states.shape[-1])
        queries = self.split_heads(queries).repeat(levels, 1, 1, 1)
        mixed = torch.stack([self.attend(queries, *view) for view in views])
        return self.leave(states, self.o_proj(mixed).view(len(views), levels, *states.shape))


class SetAttention(Attention):
    """Each position attends to its own small set: its readings of the levels, or of the views."""

    def forward(self, states: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
        """Merge `members` (..., set, rows, words, size), as asked by `states` (rows, words, size).

        Returns the result (..., rows, words, size) and the weights (..., set, rows, words, heads).
        """
        members = self.enter(members)
        queries = self.q_proj(self.enter(states)).unflatten(-1, (self.heads, -1))
        keys = self.k_proj(members).unflatten(-1, (self.heads, -1))
        values = self.v_proj(members).unflatten(-1, (self.heads, -1))
        weights = ((queries * keys).sum(-1) * keys.shape[-1] ** -0.5).softmax(-4)
        mixed = (self.attention_dropout(weights)[..., None] * values).sum(-5).flatten(-2)
        return self.leave(states, self.o_proj(mixed)), weights
