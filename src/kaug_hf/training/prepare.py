"""The model, tokenizer and store that a run starts from."""

import logging
import sys
from collections.abc import Collection, Iterator
from dataclasses import fields
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import torch
from transformers import CONFIG_MAPPING, MODEL_MAPPING, PROCESSOR_MAPPING

from kaug_hf.errors import InputError
from kaug_hf.hub.files import read_config
from kaug_hf.knowledge.build import MIN_BACKGROUND_PHOTOS, Background, build_store
from kaug_hf.knowledge.calibration import Calibration
from kaug_hf.knowledge.embed import Embedder
from kaug_hf.knowledge.entry import Entry
from kaug_hf.knowledge.sources import caption_entries
from kaug_hf.knowledge.store import KnowledgeStore, Photos
from kaug_hf.modeling.captioner.config import CaptionerConfig, is_retrieved
from kaug_hf.modeling.captioner.model import CaptionerModel
from kaug_hf.modeling.clmiu import CLMIUConfig
from kaug_hf.processors.caption_tokenizer import bert_tokenizer, extend_tokenizer, train_tokenizer
from kaug_hf.processors.captioner import MAX_CAPTION_TOKENS, CaptionerProcessor
from kaug_hf.training.cache import read_visual
from kaug_hf.training.data import CachedCaptions

logger = logging.getLogger(__name__)

_PRETRAINED = ("encoder", "retrieval", "detector")
_BACKBONES = ("vision_backbone", "text_backbone")
_TOKEN_IDS = [f"{name}_token_id" for name in ("unk", "pad", "bos", "eos", "mask")]
_MOST_NEW_TOKENS = 4096
_BACKGROUND_TEXTS = 256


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
    print(f"Added {len(processor.tokenizer) - len(old)} tokens to the vocabulary", file=sys.stderr)


def add_captions_to_store(model: CaptionerModel, train: CachedCaptions, size: int, work_dir: Path) -> None:
    """Build the model's store from about `size` training captions, or extend the one that it has."""
    if not any(map(is_retrieved, model.config.views)):
        return
    by_image = groupby(caption_entries(train.rows), lambda entry: entry.source_image)
    entries = [entry for _, group in by_image for entry in islice(group, max(size // len(train), 1))]
    add_to_store(model, train, entries, work_dir)


def add_to_store(model: CaptionerModel, train: CachedCaptions, entries: list[Entry], work_dir: Path) -> None:
    encoder = model.config.retriever_config.encoder
    background: Background = "auto"
    texts = list(dict.fromkeys(entry.key_text for entry in entries))
    if model.knowledge is None and min(len(train), len(texts)) >= MIN_BACKGROUND_PHOTOS:
        # Centring on the dataset's own means retrieves better captions than centring on everyday words.
        sample = Embedder(encoder, work_dir).texts(texts[:: max(len(texts) // _BACKGROUND_TEXTS, 1)])
        background = Calibration.from_background(train.sample()["regions"], sample)
    model.set_knowledge(
        build_store(entries, encoder, extend=model.knowledge, background=background, work_dir=work_dir)
    )


def key_store_by_images(model: CaptionerModel, train: CachedCaptions) -> None:
    """Retrieval by visual similarity: each caption is found by the photo that it describes."""
    store = model.knowledge
    if store is None or store.calibration is None:
        raise InputError("store_keys image needs a text view and the default encoder; use store_keys text")
    pairs = [
        (read_visual(file)["regions"][0], row)
        for file, image_id in zip(train.files, train.rows["image_id"], strict=True)
        for row in store.source_images.get(image_id, ())
    ]
    photos = Photos(torch.stack([key for key, _ in pairs]), torch.tensor([row for _, row in pairs]))
    model.set_knowledge(KnowledgeStore(store.table, store.keys, store.encoder, photos, store.calibration))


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
