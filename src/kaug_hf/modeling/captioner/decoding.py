"""The hooks that let stock `generate` share one memory among an image's beams."""

from typing import Any

import torch
from torch import Tensor
from transformers import GenerationMixin

_IMAGE_INPUTS = ("pixel_values", "features", "image_ids", "detector_pixel_values", "patches", "patch_grid")


class SharedMemoryDecoding(GenerationMixin):
    @classmethod
    def can_generate(cls) -> bool:
        return True

    def _prepare_model_inputs(
        self, inputs: Tensor | None, bos_token_id: Tensor | None, model_kwargs: dict[str, Any]
    ) -> tuple[Tensor, str, dict[str, Any]]:
        """Encode here: `generate` expects one input tensor, and `features` is a dict of them."""
        images = {"pixel_values": inputs} | {
            name: model_kwargs.pop(name) for name in _IMAGE_INPUTS if name in model_kwargs
        }
        if model_kwargs.get("encoder_outputs") is None:
            views = self.read_views(**images)
            model_kwargs["encoder_outputs"] = self.remember(views)
            if (bias := self.word_bias(views)) is not None:
                model_kwargs.setdefault("word_bias", bias[:, None])
        rows = torch.empty(model_kwargs["encoder_outputs"].images, 0, dtype=torch.long, device=self.device)
        return rows, self.main_input_name, model_kwargs

    def prepare_inputs_for_generation(self, input_ids: Tensor, **kwargs: Any) -> dict[str, Any]:
        """A token is nudged only until the caption has it, or it would be repeated."""
        if (bias := kwargs.get("word_bias")) is not None:  # (rows, members, vocabulary)
            kwargs["word_bias"] = bias.scatter(2, input_ids[:, None].expand(-1, bias.shape[1], -1), 0)
        return super().prepare_inputs_for_generation(input_ids, **kwargs)

    def _expand_inputs_for_generation(
        self, expand_size: int = 1, is_encoder_decoder: bool = False, **kwargs: Any
    ) -> tuple[Tensor, dict[str, Any]]:
        """Repeat the text for each beam, but not the memory."""
        return super()._expand_inputs_for_generation(expand_size, False, **kwargs)

    def create_masks_for_generate(self, attention_mask: Tensor | None = None, **kwargs: Any) -> Tensor | None:
        """With a static cache, `generate` would otherwise expand the mask that positions are read from."""
        return attention_mask
