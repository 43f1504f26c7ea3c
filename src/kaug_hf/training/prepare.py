"""The captioner and tokenizer that a run starts from."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import fields
from typing import Any

import torch
from transformers import CONFIG_MAPPING, MODEL_MAPPING, PROCESSOR_MAPPING

from kaug_hf import distributed
from kaug_hf.errors import InputError
from kaug_hf.hub.containment import read_config
from kaug_hf.modeling.captioner.config import CaptionerConfig
from kaug_hf.modeling.captioner.model import CaptionerModel
from kaug_hf.modeling.clmiu import CLMIUConfig
from kaug_hf.processors.caption_tokenizer import bert_tokenizer, extend_tokenizer, train_tokenizer
from kaug_hf.processors.captioner import MAX_CAPTION_TOKENS, CaptionerProcessor

logger = logging.getLogger(__name__)

_PRETRAINED = ("encoder", "retrieval", "detector")
_BACKBONES = ("vision_backbone", "text_backbone")
_TOKEN_IDS = [f"{name}_token_id" for name in ("unk", "pad", "bos", "eos", "mask")]
_MOST_NEW_TOKENS = 4096


def new_captioner(
    settings: dict[str, Any], split: Any, precomputed: Collection[str] = ()
) -> tuple[CaptionerModel, CaptionerProcessor]:
    """An untrained captioner, with a tokenizer for this split. `settings` join a model and a view preset."""
    settings = dict(settings)
    config_class = _family(settings.pop("model_type", None), "the model preset")
    parts = _PRETRAINED + _BACKBONES * (config_class is CLMIUConfig)
    pretrained = {key: settings.pop(key) for key in parts if key in settings}
    _check_settings(config_class, settings)
    config = config_class(**settings, detector_config={} if "detector" in pretrained else None)
    if needed := [view for view in config.views if not config.is_supplied(view) and view not in precomputed]:
        raise InputError(
            f"the view {needed[0]} cannot be made from photos; give --features, or other --views"
        )
    if bert := pretrained.get("text_backbone"):
        tokenizer = bert_tokenizer(bert)
        settings |= {name: getattr(tokenizer, name) for name in _TOKEN_IDS}
    else:
        tokenizer = train_tokenizer(all_captions(split), config.vocab_size)
    model = MODEL_MAPPING[config_class].from_encoder(
        **pretrained, **{**settings, "vocab_size": len(tokenizer)}
    )
    return model, PROCESSOR_MAPPING[config_class](tokenizer, **model.config.processor_settings)


def trained_captioner(checkpoint: str, settings: dict[str, Any]) -> tuple[CaptionerModel, CaptionerProcessor]:
    config_class = _family(read_config(checkpoint, "model").get("model_type"), checkpoint)
    _check_settings(config_class, settings)
    model = MODEL_MAPPING[config_class].from_pretrained(checkpoint, dtype=torch.float32, **settings)
    if model.retriever is None:
        raise InputError(f"{checkpoint} has no retriever, so it cannot learn from photos; train a new model")
    return model, PROCESSOR_MAPPING[config_class].from_pretrained(checkpoint)


def add_words(model: CaptionerModel, processor: CaptionerProcessor, split: Any) -> None:
    """Give a trained captioner this split's words, each starting as the mean of its old pieces."""
    old = processor.tokenizer
    if old.mask_token:  # BERT's vocabulary stays as it was pretrained
        return
    processor.tokenizer = extend_tokenizer(old, all_captions(split), _MOST_NEW_TOKENS)
    model.resize_token_embeddings(len(processor.tokenizer), mean_resizing=False)
    with torch.no_grad():
        for index in range(len(old), len(processor.tokenizer)):
            token = processor.tokenizer.convert_ids_to_tokens(index)
            pieces = [piece.id for piece in old.backend_tokenizer.model.tokenize(token)]
            for table in (model.get_input_embeddings().weight, *model.get_output_embeddings().parameters()):
                table[index] = table[pieces].mean(0)
    distributed.say(f"Added {len(processor.tokenizer) - len(old)} tokens to the vocabulary")


def longest_caption(processor: CaptionerProcessor, split: Any) -> int:
    """In tokens, the end token included. Says how many captions training will cut."""
    lengths = [len(ids) for group in split["captions"] for ids in processor.tokenizer(list(group)).input_ids]
    if cut := sum(length > MAX_CAPTION_TOKENS + 1 for length in lengths):
        logger.warning("%d captions are cut to their first %d tokens", cut, MAX_CAPTION_TOKENS)
    return min(max(lengths), MAX_CAPTION_TOKENS + 1)


def _check_settings(config_class: Any, settings: dict[str, Any]) -> None:
    if unknown := set(settings) - {field.name for field in fields(config_class)}:
        raise InputError(f"{config_class.__name__} has no setting {min(unknown)}; correct the preset")


def all_captions(split: Any) -> Iterator[str]:
    return (caption for group in split["captions"] for caption in group)


def _family(model_type: Any, source: str) -> Any:
    if model_type not in CONFIG_MAPPING or not issubclass(CONFIG_MAPPING[model_type], CaptionerConfig):
        raise InputError(
            f"{source} has model_type {model_type}, which cannot be trained; "
            "use --model haav, xmodal-ctx or clmiu"
        )
    return CONFIG_MAPPING[model_type]
