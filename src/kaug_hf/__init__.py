"""Vision-language models that look things up."""

from kaug_hf.modeling.haav import HAAVConfig, HAAVModel, HAAVProcessor

__all__ = ["HAAVConfig", "HAAVModel", "HAAVProcessor"]
