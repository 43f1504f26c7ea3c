"""The store that a captioner trains with."""

from itertools import groupby, islice
from pathlib import Path

import torch

from kaug_hf.errors import InputError
from kaug_hf.knowledge.build import MIN_BACKGROUND_PHOTOS, Background, build_store
from kaug_hf.knowledge.calibration import Calibration
from kaug_hf.knowledge.embed import Embedder
from kaug_hf.knowledge.entry import Entry
from kaug_hf.knowledge.sources import caption_entries
from kaug_hf.knowledge.store import KnowledgeStore, Photos
from kaug_hf.modeling.captioner.config import is_retrieved
from kaug_hf.modeling.captioner.model import CaptionerModel
from kaug_hf.training.data import CachedCaptions
from kaug_hf.training.features import read_visual

_BACKGROUND_TEXTS = 256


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
