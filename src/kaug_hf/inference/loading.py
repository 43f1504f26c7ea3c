"""Loading any model by name, ready to run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoModel, AutoProcessor

from kaug_hf import int8
from kaug_hf.errors import InputError, first_line
from kaug_hf.hub.containment import read_config
from kaug_hf.knowledge.store import BUNDLED, KnowledgeStore
from kaug_hf.modeling.captioner.ensemble import CaptionerEnsemble
from kaug_hf.modeling.kaug.model import DEFAULT_HOST, KAugModel
from kaug_hf.processors.kaug import KAugProcessor
from kaug_hf.runtime import best_device, best_dtype

OWN = "own"


def load(
    model: str | Path | Sequence[str | Path] | None = None,
    knowledge: KnowledgeStore | str | Path | None = OWN,
    *,
    device: str | torch.device | None = None,
    dtype: torch.dtype | None = None,
) -> tuple[Any, Any]:
    """A model and its processor, on the best device and in the best precision unless told otherwise.

    Args:
        model: A folder or Hub id: a kaug_hf checkpoint, or a stock model for KAug to wrap. The default
            is SmolVLM-256M. A list of captioners gives their ensemble.
        knowledge: A store to use in place of the model's own, or None (or `"none"`) for no knowledge.
            A stock model's own is the bundled store.
    """
    if isinstance(model, list | tuple) and len(model) > 1:
        return _ensemble([load(one, knowledge, device=device, dtype=dtype) for one in model])
    name = str((model[0] if isinstance(model, list | tuple) and model else model) or DEFAULT_HOST)
    device = torch.device(device) if device else best_device()
    is_exact, dtype = dtype is not None, dtype or best_dtype(device)
    is_ours = "format_version" in read_config(name, "model")
    if knowledge == "none":
        knowledge = None
    elif isinstance(knowledge, str | Path) and not (knowledge == OWN and is_ours):
        knowledge = KnowledgeStore.from_pretrained(BUNDLED if knowledge == OWN else knowledge)
    try:
        if is_ours:
            loaded, processor = (
                AutoModel.from_pretrained(name, dtype=dtype),
                AutoProcessor.from_pretrained(name),
            )
            if knowledge != OWN:
                loaded.set_knowledge(knowledge)
        else:
            loaded = KAugModel.from_host(name, knowledge, dtype=dtype)
            processor = KAugProcessor.from_host(name, loaded.config.retriever_config.pixel_settings)
    except InputError:
        raise
    except (OSError, SafetensorError, ValueError) as error:
        reason = first_line(error).rstrip(".")
        raise InputError(f"cannot load model {name} ({reason}); copy or download it again") from error
    return (loaded if is_exact else int8.allowed(loaded)).to(device), processor


def _ensemble(loaded: list[tuple[Any, Any]]) -> tuple[CaptionerEnsemble, Any]:
    models, processors = zip(*loaded, strict=True)
    ensemble = CaptionerEnsemble(models)
    inputs = [(one.tokenizer.get_vocab(), one.pixel_settings, one.detector_pixels) for one in processors]
    if any(one != inputs[0] for one in inputs):
        raise InputError(
            "the models differ in tokenizer or preprocessing; train them on one dataset and encoder"
        )
    return ensemble, processors[0]
