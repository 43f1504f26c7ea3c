"""The captioners' processors."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch.nn.utils.rnn import pad_sequence
from transformers import BatchFeature

from kaug_hf.data.images import as_batch, map_photos, open_image
from kaug_hf.data.limits import check_text
from kaug_hf.errors import InputError
from kaug_hf.hub.shim import ShimProcessor
from kaug_hf.knowledge.pixels import RegionPixels
from kaug_hf.processors.patches import PatchPixels

MAX_CAPTION_TOKENS = 256


class CaptionerProcessor(ShimProcessor):
    """Args:
    pixel_settings: `RetrieverConfig.pixel_settings`; None for a model that reads only features.
    detector_pixels: The config's `detector_pixels`, for a model with a detector.
    """

    def __init__(
        self,
        tokenizer: Any,
        pixel_settings: dict[str, Any] | None = None,
        detector_pixels: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(tokenizer, **kwargs)
        self.pixel_settings = pixel_settings
        self.detector_pixels = detector_pixels

    @property
    def pixels(self) -> RegionPixels:
        if self.pixel_settings is None:
            raise InputError("this model has no retriever, so it cannot read photos; pass it `features`")
        return RegionPixels(**self.pixel_settings)

    def open_image(self, source: Any) -> Image.Image:
        return open_image(source) if self.detector_pixels else self.pixels.open(source)

    @property
    def model_input_names(self) -> list[str]:
        return ["pixel_values", "decoder_input_ids", "decoder_attention_mask"]

    def __call__(
        self,
        images: Any = None,
        text: str | Sequence[str] | None = None,
        captions: str | Sequence[str | Sequence[str]] | None = None,
        return_tensors: str | None = "pt",
        **kwargs: Any,
    ) -> BatchFeature:
        """Args:
        images: One image or a list: paths, URLs, PIL images or arrays.
        text: The words that each caption starts with, or one text for all.
        captions: For training, one caption or a list of them for each image. They become `labels`.
        """
        inputs: dict[str, torch.Tensor] = {}
        if images is not None:
            # The stock pipeline wraps each row's image in a list of its own.
            photos = [one[0] if isinstance(one, list) and len(one) == 1 else one for one in as_batch(images)]
            if not photos:
                raise InputError("the list of images is empty; pass at least one")
            inputs |= self._image_inputs(map_photos(self.open_image, photos))
        if text is not None:
            count = len(inputs.get("pixel_values", [text]))
            inputs |= self._prefixes([text] * count if isinstance(text, str) else text)
        if captions is not None:
            inputs["labels"] = self._labels([captions] if isinstance(captions, str) else captions)
        if not inputs:
            raise InputError("the processor got nothing; pass `images`")
        if len(sizes := {len(rows) for rows in inputs.values()}) > 1:
            raise InputError(
                f"images and texts differ in number {sorted(sizes)}; give one text for each image"
            )
        return BatchFeature(inputs, tensor_type=return_tensors)

    def _image_inputs(self, photos: list[Image.Image]) -> dict[str, torch.Tensor]:
        inputs = {"pixel_values": self.pixels(photos)}
        if self.detector_pixels:
            inputs["detector_pixel_values"] = RegionPixels(**self.detector_pixels)(photos)
        return inputs

    def _prefixes(self, texts: Sequence[str]) -> dict[str, torch.Tensor]:
        texts = [check_text(text, "the prompt") for text in texts]
        rows = self.tokenizer(texts, add_special_tokens=False).input_ids
        starts = [torch.tensor([self.tokenizer.bos_token_id, *row]) for row in rows]
        ids = pad_sequence(starts, True, self.tokenizer.pad_token_id, padding_side="left")
        return {
            "decoder_input_ids": ids,
            "decoder_attention_mask": (ids != self.tokenizer.pad_token_id).long(),
        }

    def _labels(self, captions: Sequence[str | Sequence[str]]) -> torch.Tensor:
        """An image's captions end to end in one row, which wastes less on padding than a row for each."""
        rows = []
        for group in captions:
            if not (texts := [group] if isinstance(group, str) else list(group)):
                raise InputError("an image has no caption; give it one or leave it out")
            encoded = self.tokenizer(texts, add_special_tokens=False).input_ids
            ended = ([*ids[:MAX_CAPTION_TOKENS], self.tokenizer.eos_token_id] for ids in encoded)
            rows.append(torch.tensor([token for ids in ended for token in ids]))
        return pad_sequence(rows, True, -100)


class HAAVProcessor(CaptionerProcessor):
    """Turns photos and captions into `HAAVModel`'s inputs."""


class XmodalCtxProcessor(CaptionerProcessor):
    """Turns photos and captions into `XmodalCtxModel`'s inputs."""


class CLMIUProcessor(CaptionerProcessor):
    """Turns photos and captions into `CLMIUModel`'s inputs.

    Args:
        patch_pixels: The arguments of `PatchPixels`, for a model that reads the photo's own patches.
    """

    def __init__(
        self,
        tokenizer: Any,
        pixel_settings: dict[str, Any] | None = None,
        detector_pixels: dict[str, Any] | None = None,
        patch_pixels: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(tokenizer, pixel_settings, detector_pixels, **kwargs)
        self.patch_pixels = patch_pixels

    def open_image(self, source: Any) -> Image.Image:
        if self.patch_pixels and self.patch_pixels["short_side"] > self.pixels.size:
            return open_image(source)
        return super().open_image(source)

    def patches(self, photos: list[Image.Image]) -> dict[str, torch.Tensor]:
        return PatchPixels(**self.patch_pixels)(photos) if self.patch_pixels else {}

    def _image_inputs(self, photos: list[Image.Image]) -> dict[str, torch.Tensor]:
        return super()._image_inputs(photos) | self.patches(photos)
