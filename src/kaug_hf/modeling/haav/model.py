"""The HAAV captioner."""

import hashlib
from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional as F
from transformers import initialization as init

from kaug_hf.distributed import concatenated
from kaug_hf.knowledge.retriever import Retriever
from kaug_hf.modeling.captioner.detector import Detector
from kaug_hf.modeling.captioner.encoder_decoder import EncodedImages, EncoderDecoderCaptioner
from kaug_hf.modeling.captioner.features import Features
from kaug_hf.modeling.haav.config import HAAVConfig
from kaug_hf.modeling.haav.contrastive import UNKNOWN_IMAGE, MomentumContrast
from kaug_hf.modeling.haav.decoder import HierarchicalLayer
from kaug_hf.modeling.haav.encoder import ViewEncoder
from kaug_hf.modeling.layers.dropout import drop_some


class HAAVModel(EncoderDecoderCaptioner):
    """Encodes each view of an image separately, and weighs the views anew for every word."""

    config_class = HAAVConfig
    no_lora = ("contrast",)
    _no_split_modules = ["ViewEncoder", "Decoder", "MomentumContrast", "Retriever", "Detector"]

    def __init__(
        self, config: HAAVConfig, retriever: Retriever | None = None, detector: Detector | None = None
    ) -> None:
        super().__init__(config, retriever, detector)
        self.view_encoder = ViewEncoder(config)
        self.decoder = self.make_decoder(HierarchicalLayer)
        self.contrast = MomentumContrast(config) if config.contrastive_weight else None
        self.post_init()

    def encode(
        self, views: Features, image_ids: Sequence[str] | None, scored: bool, regularize: bool = True
    ) -> EncodedImages:
        encoded = self.view_encoder(views, regularize)
        loss = None
        # The momentum copy has no adapter to follow one with.
        if scored and self.contrast is not None and not self.has_adapter:
            numbers = (
                None if image_ids is None else torch.tensor(list(map(_number, image_ids)), device=self.device)
            )
            loss = self.config.contrastive_weight * self.contrast(self.view_encoder, encoded, views, numbers)
        if self.training and self.config.view_dropout:
            draw = drop_some(torch.ones(len(encoded.lengths), dtype=torch.bool), self.config.view_dropout)
            # The first process draws for all: ZeRO-3 needs them to run the same modules.
            kept = concatenated(draw[None].to(self.device))[0].tolist()
            encoded = encoded.select([name for name, keep in zip(encoded.lengths, kept, strict=True) if keep])
        levels, mask, lengths = encoded
        if self.config.view_encoding == "concatenated":
            lengths = {"all": mask.shape[1]}
        return EncodedImages(levels, mask, lengths, loss)

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, MomentumContrast):
            init.copy_(module.queue, F.normalize(torch.randn_like(module.queue), dim=-1))
            init.constant_(module.queue_images, UNKNOWN_IMAGE)
            init.zeros_(module.enqueued)
        else:
            super()._init_weights(module)


def _number(image_id: str) -> int:
    """The same non-negative number in every process and run."""
    return int.from_bytes(hashlib.blake2b(str(image_id).encode(), digest_size=7).digest())
