"""CLMIU: commonsense learning in multimodal image understanding, and its OSCAR-style variant."""

from kaug_hf.modeling.clmiu.config import CLMIUConfig
from kaug_hf.modeling.clmiu.model import CLMIUModel
from kaug_hf.modeling.registry import register_family
from kaug_hf.processors.captioner import CLMIUProcessor

register_family(CLMIUConfig, CLMIUModel, CLMIUProcessor)

__all__ = ["CLMIUConfig", "CLMIUModel", "CLMIUProcessor"]
