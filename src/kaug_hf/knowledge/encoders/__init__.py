"""Dual encoders by name."""

from pathlib import Path

from kaug_hf.errors import InputError
from kaug_hf.hub.containment import check_followable, read_config
from kaug_hf.knowledge.encoders.base import TextTower, VisionTower
from kaug_hf.knowledge.encoders.hf import ClipText, ClipVision, SiglipText, SiglipVision
from kaug_hf.knowledge.encoders.openclip import OpenClipText, OpenClipVision

DEFAULT_ENCODER = "google/siglip2-base-patch16-224"

VISION_TOWERS: dict[str, type[VisionTower]] = {
    "clip": ClipVision,
    "siglip": SiglipVision,
    "open_clip": OpenClipVision,
}
TEXT_TOWERS: dict[str, type[TextTower]] = {"clip": ClipText, "siglip": SiglipText, "open_clip": OpenClipText}


def canonical_name(encoder: str | Path) -> str:
    """One name for an encoder, wherever the command runs: a Hub id, or an absolute folder."""
    check_followable(encoder)
    name = str(encoder)
    prefix = "local-dir:" if name.startswith("local-dir:") else ""
    folder = Path(name.removeprefix(prefix))
    return prefix + str(folder.resolve()) if folder.is_dir() else name


def backend_of(encoder: str) -> str:
    if encoder.startswith(("hf-hub:", "local-dir:", "open_clip:")):
        return "open_clip"
    model_type = read_config(encoder, "encoder").get("model_type")
    if model_type not in ("clip", "siglip"):
        raise InputError(
            f"encoder {encoder} is a {model_type} model; use a CLIP or SigLIP one, such as {DEFAULT_ENCODER}"
        )
    return model_type
