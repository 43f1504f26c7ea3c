"""The work of KAug's frozen towers, done once for each photo and kept on disk."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from kaug_hf import distributed, int8
from kaug_hf.data.conversations import Photo
from kaug_hf.modeling.kaug import KAugModel, KAugProcessor, hosts
from kaug_hf.runtime import has_int8
from kaug_hf.training.cache import encode_photos, fingerprint


class PhotoCache:
    """A file for each photo, named by all that shaped it.

    It holds the photo's `ids` in a prompt and the retriever's `regions`. It also holds the host's `image`
    features, unless they change in training, depend on the question, or would fill half the free disk.
    """

    def __init__(self, folder: Path, model: KAugModel, processor: KAugProcessor, photos: int) -> None:
        assert model.retriever is not None
        self.model, self.retriever, self.processor = model, model.retriever, processor
        language = (f"{hosts.parts(model.host).language}.", "lm_head.")
        tower = [weight for name, weight in model.host.named_parameters() if not name.startswith(language)]
        settings = self.retriever.config
        shape = [
            has_int8(),
            [settings.tower, settings.pixel_settings, settings.regions, settings.mode],
            processor.image_processor.to_json_string(),
            [
                getattr(model.host.config, f"vision_feature_{name}", None)
                for name in ("layer", "select_strategy")
            ],
            [model.host.config.image_token_id, getattr(processor.host, "image_seq_len", None)],
        ]
        folder.mkdir(parents=True, exist_ok=True)
        self.keeps_images = not processor.has_qformer and not any(weight.requires_grad for weight in tower)
        if self.keeps_images:
            self.folder = folder / fingerprint(shape, [*self.retriever.parameters(), *tower])
            tokens = getattr(processor.host, "image_seq_len", None) or model.host.config.image_seq_length
            size = photos * tokens * model.config.get_text_config().hidden_size * model.host.dtype.itemsize
            # What an interrupted run wrote must not count against its resuming.
            written = sum(file.stat().st_size for file in self.folder.glob("*/*.safetensors"))
            self.keeps_images = all(distributed.gather(size < (shutil.disk_usage(folder).free + written) / 2))
        if not self.keeps_images:
            self.folder = folder / fingerprint(shape, self.retriever.parameters())

    def encode(self, photos: Mapping[str, Photo], digests: Mapping[str, str]) -> dict[str, Path]:
        """Encode the photos that are not here yet. Returns each readable one's file; the rest are logged."""
        batch_size = 1 if self.model.device.type == "cpu" else 16  # activations should fit in a CPU's cache
        return encode_photos(
            self.folder,
            digests,
            lambda key: self.processor.open_image(photos[key].read()),
            self._parts,
            batch_size,
        )

    @torch.no_grad()
    def _parts(self, images: list[Any]) -> dict[str, Any]:
        groups, marker = [[image] for image in images], self.processor.image_token
        inputs = self.processor(groups, [marker] * len(groups), add_special_tokens=False, return_tensors="pt")
        inputs = dict(inputs.to(self.model.device))
        parts = {
            "ids": [
                ids[mask.bool()]
                for ids, mask in zip(inputs["input_ids"], inputs["attention_mask"], strict=True)
            ],
            "regions": self.retriever(inputs["retriever_pixel_values"]).queries,
        }
        if self.keeps_images:
            with int8.products(self.model.host):
                parts["image"] = hosts.image_features(self.model.host, inputs)
        return parts
