"""Tiny captioners and datasets."""

import json

import tiny
import torch

from kaug_hf import HAAVConfig, HAAVModel, HAAVProcessor, XmodalCtxModel
from kaug_hf.knowledge.build import build_store
from kaug_hf.processors.caption_tokenizer import train_tokenizer

SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 4,
    "decoder_layers": 2,
    "queue_size": 50,
}
VIEWS = {"grid": {"side": 3}, "regions": {}, "text_whole": {"k": 4}, "text_five": {"k": 2}}
SENTENCES = [
    f"A {colour} {thing} rests."
    for colour in ("red", "green", "blue")
    for thing in ("dog", "cat", "car", "boat")
]
NO_DROPOUT = {name: 0.0 for name in vars(HAAVConfig()) if name.endswith(("dropout", "noise"))}


def haav(encoder, family=HAAVModel, **settings):
    """A random model with a store, and its processor."""
    torch.manual_seed(0)
    tokenizer = train_tokenizer(SENTENCES, 400)
    model = family.from_encoder(
        encoder, **{**SIZES, "views": VIEWS, "vocab_size": len(tokenizer), **settings}
    )
    model.set_tokenizer(tokenizer)
    model.set_knowledge(build_store(SENTENCES, encoder))
    processor = HAAVProcessor(
        tokenizer, model.config.retriever_config.pixel_settings, model.config.detector_pixels
    )
    model.fit_features(model.eval().read_views(**processor(photos(8))))
    return model, processor


def xmodal_ctx(encoder, **settings):
    return haav(encoder, XmodalCtxModel, **settings)


def photos(count):
    return [tiny.photo(seed) for seed in range(count)]


def save_dataset(folder, captions, first_seed=0):
    """An image folder with one photo for each caption or list of captions."""
    paths = tiny.save_photos(folder, range(first_seed, first_seed + len(captions)))
    rows = [
        json.dumps({"file_name": path.name, "text": text}) for path, text in zip(paths, captions, strict=True)
    ]
    (folder / "metadata.jsonl").write_text("\n".join(rows), encoding="utf-8")
    return folder


def save_preset(path, **settings):
    sizes = {k: v for k, v in SIZES.items() if k != "queue_size" or "model_type" not in settings}
    path.write_text(json.dumps({"model_type": "haav", **sizes, **settings}))
    return str(path)
