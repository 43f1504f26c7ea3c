"""KAug: retrieval for LLaVA, InstructBLIP and SmolVLM."""

from kaug_hf.modeling.kaug.config import KAugConfig
from kaug_hf.modeling.kaug.model import KAugModel
from kaug_hf.modeling.registry import register_family
from kaug_hf.processors.kaug import KAugProcessor

register_family(KAugConfig, KAugModel, KAugProcessor)

__all__ = ["KAugConfig", "KAugModel", "KAugProcessor"]
