"""Xmodal-Ctx: cross-modal textual and visual context (Kuo and Kira, CVPR 2022)."""

from kaug_hf.modeling.registry import register_family
from kaug_hf.modeling.xmodal_ctx.config import XmodalCtxConfig
from kaug_hf.modeling.xmodal_ctx.model import XmodalCtxModel
from kaug_hf.processors.captioner import XmodalCtxProcessor

register_family(XmodalCtxConfig, XmodalCtxModel, XmodalCtxProcessor)

__all__ = ["XmodalCtxConfig", "XmodalCtxModel", "XmodalCtxProcessor"]
