"""The single-stream transformer: image and text pass through the same layers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Cache
from transformers.utils import ModelOutput

from kaug_hf.modeling.clmiu.config import CLMIUConfig
from kaug_hf.modeling.clmiu.layer import StreamLayer
from kaug_hf.modeling.layers.attention import KeyValues
from kaug_hf.modeling.layers.dropout import Dropout
from kaug_hf.modeling.layers.positions import causal_mask


@dataclass
class Context(ModelOutput):
    """All that the text is read beside: the image's tokens, and its graph."""

    mask: Tensor  # (images, tokens)
    states: Tensor = None  # type: ignore[assignment]  # (images, tokens, size), before the first layer
    nodes: Tensor | None = None  # (images, nodes, size), the null node first
    node_ids: Tensor | None = None  # (images, nodes), -1 for the null node and for padding
    token_nodes: Tensor | None = None  # (vocabulary,): the node that each token names, or -1
    # `Stream.remember` fills these in, for each layer.
    layers: list[KeyValues] | None = None
    graphs: list[KeyValues | None] | None = None
    levels: list[Tensor] | None = None

    @property
    def images(self) -> int:
        return len(self.mask)

    def take(self, images: Tensor) -> Self:
        """These images, without what was remembered of them."""
        parts = (self.mask, self.states, self.nodes, self.node_ids)
        return type(self)(*(None if part is None else part[images] for part in parts), self.token_nodes)


class Reading(NamedTuple):
    words: Tensor  # (rows, asked, size), normalised
    image_levels: list[Tensor]  # each layer's output for the image's tokens
    text_levels: list[Tensor]  # the same for the text's
    graph_weights: list[Tensor]  # for each layer with cross-attention, (rows, heads, tokens, nodes)


class Stream(nn.Module):
    def __init__(self, config: CLMIUConfig) -> None:
        super().__init__()
        size = config.hidden_size
        self.mask_id, self.pad_id = config.mask_token_id, config.pad_token_id
        self.embed_tokens = nn.Embedding(config.vocab_size, size)
        self.embed_positions = nn.Embedding(config.max_position_embeddings, size)
        self.embed_types = nn.Embedding(2, size)  # captions, and tags
        self.embed_norm = nn.LayerNorm(size, config.layer_norm_eps)
        self.dropout = Dropout(config.embedding_dropout)
        self.layers = nn.ModuleList(StreamLayer(config, index) for index in range(config.decoder_layers))
        self.norm = nn.LayerNorm(size, config.layer_norm_eps) if config.norm_first else nn.Identity()

    def embed(self, ids: Tensor, positions: Tensor, kind: int = 0) -> Tensor:
        places = self.embed_positions(positions.clamp(max=self.embed_positions.num_embeddings - 1))
        return self.dropout(
            self.embed_norm(self.embed_tokens(ids) + places + self.embed_types(ids.new_full((1,), kind)))
        )

    def remember(self, context: Context, finish: bool = False) -> Context:
        """Run the image alone, once for all its words, beams and captions.

        Text reads only the last layer's keys and values, so that layer's output is made only to `finish`.
        """
        if context.layers is not None:
            return context
        states, mask, graphs = context.states, context.mask[:, None, None], self._graphs(context)
        layers, levels = [], []
        for layer, graph in zip(self.layers, graphs, strict=True):
            asked = states.shape[1] * (finish or layer is not self.layers[-1])
            states, keys, values, _ = layer(states, mask, asked, None, graph, None, 0)
            layers.append(KeyValues(keys.contiguous(), values.contiguous(), mask))
            levels.append(states)
        return replace(context, layers=layers, graphs=graphs, levels=levels)

    def forward(
        self,
        context: Context,
        ids: Tensor,
        positions: Tensor,
        mask: Tensor,
        masks: int = 0,
        image_sees_text: bool = False,
        cache: Cache | None = None,
    ) -> Reading:
        """Read text beside a remembered context, or else as one sequence with its row of the context.

        Args:
            mask: (rows, 1, tokens, cached and new tokens), for the text among itself.
            masks: If any, only this many last tokens are asked for, and they are not cached.
        """
        states, concepts = self.embed(ids, positions), self._concepts(context, ids)
        written, start = ids.shape[1] - masks, 0
        if context.layers is None:
            start = context.mask.shape[1]
            sees_text = ((ids != self.pad_id) & image_sees_text)[:, None, None].expand(-1, -1, start, -1)
            mask = torch.cat([sees_text, mask.expand(len(ids), -1, -1, -1)], 2)
            mask = torch.cat([context.mask[:, None, None].expand(-1, -1, mask.shape[2], -1), mask], 3)
            states = torch.cat([context.states.to(states.dtype), states], 1)
            concepts = None if concepts is None else F.pad(concepts, (0, 0, start, 0))
        images: Sequence[KeyValues | None] = context.layers or [None] * len(self.layers)
        levels, graph_weights = [], []
        for layer, image, graph in zip(
            self.layers, images, context.graphs or self._graphs(context), strict=True
        ):
            asked = masks if masks and layer is self.layers[-1] else states.shape[1]
            states, _, _, weights = layer(states, mask, asked, image, graph, concepts, written, cache=cache)
            levels.append(states)
            if weights is not None:
                graph_weights.append(weights[:, :, -(masks or written) :])
        text_levels = [level[:, -(masks or written) :] for level in levels]
        image_levels = context.levels or [level[:, :start] for level in levels]
        return Reading(self.norm(text_levels[-1]), image_levels, text_levels, graph_weights)

    def read(self, context: Context, ids: Tensor, real: Tensor) -> Reading:
        """One caption a row, read both ways. Unless the context is remembered, the image sees it too."""
        positions = torch.arange(ids.shape[1], device=ids.device)
        return self(
            context,
            ids,
            positions,
            real[:, None, None].expand(-1, -1, ids.shape[1], -1),
            image_sees_text=True,
        )

    def predict(
        self, context: Context, ids: Tensor, positions: Tensor, count: int, cache: Cache | None = None
    ) -> Reading:
        """Append a [MASK] for each of the last `count` tokens. It sees what that token sees, and itself."""
        positions = positions.expand_as(ids)
        seen = causal_mask(positions, 0 if cache is None else int(cache.get_seq_length()))
        itself = torch.eye(count, dtype=torch.bool, device=ids.device).expand(len(ids), 1, -1, -1)
        mask = torch.cat([F.pad(seen, (0, count)), torch.cat([seen[:, :, -count:], itself], 3)], 2)
        ids = F.pad(ids, (0, count), value=self.mask_id)
        return self(
            context, ids, torch.cat([positions, positions[:, -count:] + 1], 1), mask, count, cache=cache
        )

    def _graphs(self, context: Context) -> list[KeyValues | None]:
        if context.node_ids is None:
            return [None] * len(self.layers)
        present = F.pad(context.node_ids[:, 1:] >= 0, (1, 0), value=True)
        readers = (layer.cross_attention for layer in self.layers)
        return [reader and reader.project(context.nodes, present) for reader in readers]  # type: ignore[union-attr,operator,misc]

    def _concepts(self, context: Context, ids: Tensor) -> Tensor | None:
        """For each token, the vector of the node that it names in its image's graph, or else zeros."""
        if context.token_nodes is None:
            return None
        named = context.token_nodes[ids].view(context.images, -1, 1)
        matches = (named == context["node_ids"][:, None]) & (named >= 0)
        return (matches.to(context["nodes"].dtype) @ context["nodes"]).view(*ids.shape, -1)
