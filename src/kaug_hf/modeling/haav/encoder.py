"""Heterogeneous views, treated as augmentations of one image: one encoder reads each of them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kaug_hf.modeling.captioner.config import IMAGE_VIEW, is_retrieved
from kaug_hf.modeling.haav.config import HAAVConfig
from kaug_hf.modeling.layers.dropout import drop_some, spoil
from kaug_hf.modeling.layers.encoder import MemoryEncoder
from kaug_hf.modeling.layers.positions import sinusoid


class EncodedViews(NamedTuple):
    levels: Tensor  # (levels, images, tokens, size): the views end to end, each led by its [CLS]
    mask: Tensor  # (images, tokens)
    lengths: dict[str, int]

    def summaries(self) -> Tensor:
        """The [CLS] states: (levels, images, views, size)."""
        return torch.stack([view[:, :, 0] for view in self.levels.split(list(self.lengths.values()), 2)], 2)

    def select(self, names: list[str]) -> "EncodedViews":
        if names == list(self.lengths):
            return self
        keep = torch.cat([torch.full((length,), name in names) for name, length in self.lengths.items()])
        lengths = {name: self.lengths[name] for name in names}
        return EncodedViews(self.levels[:, :, keep], self.mask[:, keep], lengths)


class ViewEncoder(nn.Module):
    def __init__(self, config: HAAVConfig) -> None:
        super().__init__()
        self.sequence_dropout, self.view_noise = config.sequence_dropout, config.view_noise
        self.position_scale = config.position_scale
        sizes = config.view_sizes
        self.projections = nn.ModuleDict({name: config.projection(size) for name, size in sizes.items()})
        self.encoding = config.view_encoding
        shape = config.layer_spec, config.encoder_layers, config.memory_slots
        self.transformer = (
            nn.ModuleDict({name: MemoryEncoder(*shape) for name in self.projections})
            if self.encoding == "unshared"
            else MemoryEncoder(*shape)
        )

    def forward(self, features: dict[str, Tensor], noisy: bool = True) -> EncodedViews:
        views = {
            name: self._embed(name, features[name], features[f"{name}_mask"], noisy)
            for name in self.projections
            if name in features
        }
        states, mask = (torch.cat(parts, 1) for parts in zip(*views.values(), strict=True))
        lengths = {name: tokens.shape[1] for name, (tokens, _) in views.items()}
        if isinstance(self.transformer, nn.ModuleDict):
            levels = torch.cat(
                [self.transformer[name](*view, [lengths[name]]) for name, view in views.items()], 2
            )
        else:
            levels = self.transformer(
                states, mask, list(lengths.values()) if self.encoding == "shared" else [mask.shape[1]]
            )
        return EncodedViews(levels, mask, lengths)

    def _embed(self, name: str, vectors: Tensor, mask: Tensor, noisy: bool) -> tuple[Tensor, Tensor]:
        """One view's tokens and mask, led by a [CLS] that is the mean of the real tokens."""
        if self.training and noisy and self.view_noise:
            vectors = spoil(vectors, self.view_noise)
        tokens = self.projections[name](vectors)
        if is_retrieved(name):
            crops, ranks = (
                sinusoid(torch.arange(count, device=mask.device), tokens.shape[-1])
                for count in mask.shape[1:]
            )
            codes = (crops[:, None] + ranks) * self.position_scale
            tokens, mask = (tokens + codes.to(tokens.dtype)).flatten(1, 2), mask.flatten(1)
        elif name == IMAGE_VIEW:
            tokens, mask = tokens[:, None], mask[:, None]
        summary = (tokens * mask[..., None]).sum(1, keepdim=True) / mask.sum(1).clamp(min=1)[:, None, None]
        if self.training and self.sequence_dropout:
            mask = drop_some(mask, self.sequence_dropout)
        return torch.cat([summary, tokens], 1), F.pad(mask, (1, 0), value=True)
