"""The Xmodal-Ctx captioner."""

from collections.abc import Sequence

from kaug_hf.knowledge.retriever import Retriever
from kaug_hf.modeling.captioner.detector import Detector
from kaug_hf.modeling.captioner.encoder_decoder import EncodedImages, EncoderDecoderCaptioner
from kaug_hf.modeling.captioner.features import Features
from kaug_hf.modeling.xmodal_ctx.config import XmodalCtxConfig
from kaug_hf.modeling.xmodal_ctx.decoder import MeshedLayer
from kaug_hf.modeling.xmodal_ctx.encoder import ContextEncoder


class XmodalCtxModel(EncoderDecoderCaptioner):
    """The meshed-memory transformer, reading retrieved text beside its objects or grid cells."""

    config_class = XmodalCtxConfig
    _no_split_modules = ["ContextEncoder", "Decoder", "Retriever", "Detector"]

    def __init__(
        self, config: XmodalCtxConfig, retriever: Retriever | None = None, detector: Detector | None = None
    ) -> None:
        super().__init__(config, retriever, detector)
        self.view_encoder = ContextEncoder(config)
        self.decoder = self.make_decoder(MeshedLayer)
        self.post_init()

    def encode(
        self, views: Features, image_ids: Sequence[str] | None, scored: bool, regularize: bool = True
    ) -> EncodedImages:
        levels, mask = self.view_encoder(views)
        return EncodedImages(levels, mask, {"all": mask.shape[1]})
