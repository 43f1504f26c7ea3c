"""Objects and retrieved texts, each conditioned on the image, encoded as one sequence."""

import torch
from torch import Tensor, nn

from kaug_hf.modeling.captioner.config import IMAGE_VIEW, is_retrieved
from kaug_hf.modeling.layers.encoder import MemoryEncoder
from kaug_hf.modeling.layers.positions import sinusoid
from kaug_hf.modeling.xmodal_ctx.config import XmodalCtxConfig


class ContextEncoder(nn.Module):
    def __init__(self, config: XmodalCtxConfig) -> None:
        super().__init__()
        sizes = config.view_sizes
        image_size = sizes.pop(IMAGE_VIEW, None) if config.conditioning == "fc" else None
        self.projections = nn.ModuleDict({name: config.projection(size) for name, size in sizes.items()})
        # A projection is named after the view that it reads, which is how `fit_features` finds its input.
        self.conditions = nn.ModuleDict(
            {name: nn.ModuleDict({IMAGE_VIEW: config.projection(image_size)}) for name in sizes if image_size}
        )
        self.transformer = MemoryEncoder(config.layer_spec, config.encoder_layers, config.memory_slots)

    def forward(self, features: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Every layer's output (levels, images, tokens, size), and the mask (images, tokens)."""
        names = [name for name in self.projections if name in features]
        states = torch.cat([self._embed(name, features) for name in names], 1)
        mask = torch.cat([features[f"{name}_mask"].reshape(len(states), -1) for name in names], 1)
        return self.transformer(states, mask, [mask.shape[1]]), mask

    def _embed(self, name: str, features: dict[str, Tensor]) -> Tensor:
        tokens = self.projections[name](features[name])
        if is_retrieved(name):  # (images, crops, rank, size)
            crops = sinusoid(torch.arange(tokens.shape[1], device=tokens.device), tokens.shape[-1])
            tokens = tokens + crops[:, None].to(tokens.dtype)
        tokens = tokens.reshape(len(tokens), -1, tokens.shape[-1])
        if name in self.conditions:
            condition = self.conditions.get_submodule(f"{name}.{IMAGE_VIEW}")
            tokens = tokens + condition(features[IMAGE_VIEW])[:, None]
        return tokens
