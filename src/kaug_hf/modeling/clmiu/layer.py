"""One layer of the stream. An image's rows of text are consecutive, and share its keys and values."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Cache
from transformers.modeling_layers import GradientCheckpointingLayer

from kaug_hf.modeling.clmiu.config import CLMIUConfig
from kaug_hf.modeling.layers.attention import Attention, KeyValues, attention_scores
from kaug_hf.modeling.layers.sublayers import FeedForward


def _by_image(rows: Tensor, images: int) -> Tensor:
    """(rows, heads, tokens, n) -> (images, heads, its rows' tokens, n)"""
    return rows.unflatten(0, (images, -1)).transpose(1, 2).flatten(2, 3)


def _by_row(folded: Tensor, rows: int) -> Tensor:
    return folded.unflatten(2, (rows // len(folded), -1)).transpose(1, 2).flatten(0, 1)


class StreamAttention(Attention):
    def forward(
        self, states: Tensor, mask: Tensor, asked: int, image: KeyValues | None, store: "_Store | None"
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The last `asked` tokens' new states, and the keys and values of all.

        `mask` (rows, 1, tokens, keys) covers the row's own keys. Every token also sees all of `image`.
        """
        inputs = self.enter(states)
        keys, values = self.split_heads(self.k_proj(inputs)), self.split_heads(self.v_proj(inputs))
        if not asked:
            return states[:, :0], keys, values
        if store is not None:
            keys, values = store.extend(keys, values)
        queries, mask = self.split_heads(self.q_proj(inputs[:, -asked:])), mask[:, :, -asked:]
        if image is None:
            mixed = self.attend(queries, keys, values, mask)
        else:
            rows, images = len(queries), len(image.keys)
            far = _by_row(attention_scores(_by_image(queries, images), image.keys, image.mask), rows)
            weights = self.attention_dropout(
                torch.cat([far, attention_scores(queries, keys, mask)], -1).softmax(-1)
            )
            far, near = weights.tensor_split([far.shape[-1]], -1)
            mixed = _by_row(_by_image(far, images) @ image.values, rows) + near @ values
            mixed = mixed.transpose(1, 2).flatten(2)
        return self.leave(states[:, -asked:], self.o_proj(mixed)), keys, values


class _Store:
    """One layer of a cache. It keeps the `written` tokens, and forgets the [MASK]s after them."""

    def __init__(self, cache: Cache, layer: int, past: int, written: int) -> None:
        self.cache, self.layer, self.past, self.written = cache, layer, past, written

    def extend(self, keys: Tensor, values: Tensor) -> list[Tensor]:
        kept = self.cache.update(keys[:, :, : self.written], values[:, :, : self.written], self.layer)
        # A static cache returns its empty tail too.
        return [
            torch.cat([old[:, :, : self.past], new], 2) for old, new in zip(kept, (keys, values), strict=True)
        ]


class GraphCrossAttention(Attention):
    """Queries from the stream; keys and values from the graph's nodes, projected once for each image."""

    def project(self, nodes: Tensor, mask: Tensor) -> KeyValues:
        keys, values = self.split_heads(self.k_proj(nodes)), self.split_heads(self.v_proj(nodes))
        return KeyValues(keys, values, mask[:, None, None])

    def forward(self, states: Tensor, graph: KeyValues) -> tuple[Tensor, Tensor]:
        """The new states, and the weights (rows, heads, tokens, nodes)."""
        queries = _by_image(self.split_heads(self.q_proj(self.enter(states))), len(graph.keys))
        weights = attention_scores(queries, graph.keys, graph.mask).softmax(-1)
        mixed = _by_row(self.attention_dropout(weights) @ graph.values, len(states))
        return self.leave(states, self.o_proj(mixed.transpose(1, 2).flatten(2))), _by_row(
            weights, len(states)
        )


class StreamLayer(GradientCheckpointingLayer):
    """A ViT block under `norm_first`, or else a BERT block, into which the graph may enter."""

    def __init__(self, config: CLMIUConfig, index: int) -> None:
        super().__init__()
        spec, size = config.layer_spec, config.hidden_size
        injection = config.graph_injection if index in config.indices("graph_layers") else None
        self.index = index
        self.concept_proj = nn.Linear(size, size, bias=False) if injection == "addition" else None
        self.attention = StreamAttention(spec)
        self.cross_attention = (
            GraphCrossAttention(replace(spec, norm_first=True)) if injection == "attention" else None
        )
        self.feed_forward = FeedForward(spec, F.gelu)
        self.attention.norm.eps = self.feed_forward.norm.eps = config.layer_norm_eps

    def forward(
        self,
        states: Tensor,
        mask: Tensor,
        asked: int,
        image: KeyValues | None,
        graph: KeyValues | None,
        concepts: Tensor | None,
        written: int,
        cache: Cache | None = None,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """The last `asked` tokens' states, all keys and values, and the attention to the graph's nodes."""
        if self.concept_proj is not None and concepts is not None:
            states = states + self.concept_proj(concepts)
        past = mask.shape[-1] - states.shape[1]
        store = None if cache is None else _Store(cache, self.index, past, written)
        states, keys, values = self.attention(states, mask, asked, image, store)
        weights = None
        if asked:
            if self.cross_attention is not None:
                states, weights = self.cross_attention(states, graph)
            states = self.feed_forward(states)
        return states, keys, values, weights
