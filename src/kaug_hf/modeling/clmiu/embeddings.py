"""From an image's views to the stream's first tokens."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kaug_hf.modeling.captioner.config import is_retrieved
from kaug_hf.modeling.captioner.features import Features
from kaug_hf.modeling.clmiu.config import PATCHES_VIEW, CLMIUConfig
from kaug_hf.modeling.layers.positions import sinusoid


class PatchEmbedding(nn.Module):
    """ViT's, for a grid of any shape. The class token comes last."""

    def __init__(self, config: CLMIUConfig) -> None:
        super().__init__()
        size, side = config.hidden_size, config.position_side
        self.linear = nn.Linear(config.view_sizes[PATCHES_VIEW], size)
        self.positions = nn.Parameter(torch.empty(side, side, size))
        self.class_token = nn.Parameter(torch.empty(size))

    def forward(self, patches: Tensor, grids: Tensor) -> Tensor:
        shapes = [(rows, columns) for rows, columns in grids.tolist()]
        table, codes = self.positions.float().permute(2, 0, 1)[None], {}
        for shape in dict.fromkeys(shapes):
            resized = F.interpolate(table, shape, mode="bicubic").flatten(2)[0].T
            codes[shape] = F.pad(resized, (0, 0, 0, patches.shape[1] - len(resized)))
        tokens = self.linear(patches) + torch.stack([codes[shape] for shape in shapes]).to(patches.dtype)
        return torch.cat([tokens, self.class_token.expand(len(tokens), 1, -1)], 1)


class ViewEmbedding(nn.Module):
    """A projection's bias is also its view's type embedding."""

    def __init__(self, config: CLMIUConfig) -> None:
        super().__init__()
        sizes = config.view_sizes
        self.names = sorted(sizes, key=lambda name: name != config.main_view)
        self.patches = PatchEmbedding(config) if sizes.pop(PATCHES_VIEW, None) else None
        self.projections = nn.ModuleDict({name: config.projection(size) for name, size in sizes.items()})
        self.position_scale = config.position_scale

    def forward(self, views: Features) -> tuple[Tensor, Tensor]:
        """The tokens (images, tokens, size), the main view's first, and their mask."""
        tokens, masks = zip(*(self._embed(name, views) for name in self.names if name in views), strict=True)
        return torch.cat(tokens, 1), torch.cat(masks, 1)

    def _embed(self, name: str, views: Features) -> tuple[Tensor, Tensor]:
        mask = views[f"{name}_mask"].reshape(len(views[name]), -1)
        if name == PATCHES_VIEW and self.patches is not None:
            return self.patches(views[name], views["patch_grid"]), F.pad(mask, (0, 1), value=True)
        tokens = self.projections[name](views[name])
        if name == "grid" or is_retrieved(name):  # a code for each cell, or for each crop
            codes = sinusoid(torch.arange(tokens.shape[1], device=tokens.device), tokens.shape[-1])
            codes = (codes * self.position_scale).to(tokens.dtype)
            tokens = tokens + (codes if name == "grid" else codes[:, None])
        return tokens.reshape(*mask.shape, -1), mask
