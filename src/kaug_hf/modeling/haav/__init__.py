"""HAAV: hierarchical aggregation of augmented views (Kuo and Kira, CVPR 2023)."""

from kaug_hf.modeling.haav.config import HaavConfig
from kaug_hf.modeling.haav.model import HaavModel
from kaug_hf.modeling.registry import register_family
from kaug_hf.processors.captioner import HaavProcessor

register_family(HaavConfig, HaavModel, HaavProcessor)

__all__ = ["HaavConfig", "HaavModel", "HaavProcessor"]
