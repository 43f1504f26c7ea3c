"""The stack around a family's own decoder layers."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers import Cache
from transformers.utils import ModelOutput

from kaug_hf.modeling.layers.attention import KeyValues
from kaug_hf.modeling.layers.dropout import Dropout
from kaug_hf.modeling.layers.positions import causal_mask, sinusoid
from kaug_hf.modeling.layers.sublayers import LayerSpec


@dataclass
class Memory(ModelOutput):
    """Encoded images, as the decoder reads them. All of an image's beams and captions share one."""

    mask: Tensor  # (images, tokens)
    views: list[str] | None = None
    layers: list[list[KeyValues]] | None = None  # by decoder layer, then by view

    @property
    def images(self) -> int:
        return len(self.mask)


class Decoder(nn.Module):
    """Each layer has a `cross_attention`, and returns its states and its weights for the views."""

    position_table: Tensor | None

    def __init__(
        self,
        spec: LayerSpec,
        layers: Iterable[nn.Module],
        vocab_size: int,
        word_scale: float,
        position_scale: float,
        dropout: float,
        table_size: int,
    ) -> None:
        super().__init__()
        self.word_scale, self.position_scale = word_scale, position_scale
        self.embed_tokens = nn.Embedding(vocab_size, spec.size)
        self.register_buffer("position_table", torch.zeros(table_size, spec.size) if table_size else None)
        self.dropout = Dropout(dropout)
        self.layers = nn.ModuleList(layers)
        self.norm = spec.final_norm()

    def remember(self, levels: Tensor, mask: Tensor, lengths: dict[str, int]) -> Memory:
        """Project the encoder's (levels, images, tokens, size) once for all words, beams and captions."""
        sizes = list(lengths.values())
        layers = [layer.get_submodule("cross_attention") for layer in self.layers]
        projected = [layer.project(levels, mask, sizes) for layer in layers]  # type: ignore[operator]
        return Memory(mask=mask, views=list(lengths), layers=projected)

    def forward(
        self, input_ids: Tensor, positions: Tensor, memory: Memory, cache: Cache | None
    ) -> tuple[Tensor, tuple[Tensor, ...], tuple[Tensor, ...]]:
        """Returns the output (rows, words, size), each layer's input and each layer's view weights."""
        words = self.embed_tokens(input_ids)
        if self.position_table is None:
            codes = sinusoid(positions + 1, words.shape[-1]) * self.position_scale
        else:
            codes = self.position_table[(positions + 1).clamp(max=len(self.position_table) - 1)]
        states = self.dropout(words * self.word_scale + codes.to(words.dtype))
        mask = causal_mask(positions, 0 if cache is None else int(cache.get_seq_length()))
        inputs, weights = [], []
        for layer, views in zip(self.layers, memory["layers"], strict=True):
            inputs.append(states)
            states, layer_weights = layer(states, mask, views, memory.images, cache)
            weights.append(layer_weights)
        return self.norm(states), tuple(inputs), tuple(weights)
