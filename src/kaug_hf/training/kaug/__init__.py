"""Fine-tuning KAug with LoRA."""

from kaug_hf.training.kaug.stage import KAugStage

__all__ = ["KAugStage"]
