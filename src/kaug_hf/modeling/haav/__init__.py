"""HAAV: hierarchical aggregation of augmented views (Kuo and Kira, CVPR 2023)."""

from kaug_hf.modeling.haav.config import HAAVConfig
from kaug_hf.modeling.haav.model import HAAVModel
from kaug_hf.modeling.registry import register_family
from kaug_hf.processors.captioner import HAAVProcessor

register_family(HAAVConfig, HAAVModel, HAAVProcessor)

__all__ = ["HAAVConfig", "HAAVModel", "HAAVProcessor"]
