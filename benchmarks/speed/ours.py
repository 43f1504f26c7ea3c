"""kaug_hf's Python interfaces. Each function sets one up, and returns the work to time on a folder."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import transformers
from inputs import batches, photos_in
from torch.nn.functional import normalize

import kaug_hf
from kaug_hf.data.captions import load_captions
from kaug_hf.knowledge.build import build_index
from kaug_hf.runtime import best_device, best_dtype
from kaug_hf.training.data import CaptionCollator

Work = Callable[[Path], object]


def pipeline(checkpoint: str) -> Work:
    """With no checkpoint, the default model is saved first, as in the README."""
    if not checkpoint:
        for part in kaug_hf.load():
            part.save_pretrained(checkpoint := "kaug-smolvlm")
    pipe = transformers.pipeline("image-to-text", model=checkpoint)
    return lambda folder: pipe(list(map(str, photos_in(folder))))


def generate(checkpoint: str, loader: str = "load") -> Work:
    if loader == "AutoModel":
        model = transformers.AutoModel.from_pretrained(checkpoint).to(best_device())
        return _generating(model, transformers.AutoProcessor.from_pretrained(checkpoint), 16)
    return _generating(*kaug_hf.load(checkpoint), 16)


def kaug(batch_size: str, tokens: str) -> Work:
    length = {"min_new_tokens": int(tokens), "max_new_tokens": int(tokens)}
    return _generating(*kaug_hf.load(), int(batch_size), **length)


def _generating(model: transformers.PreTrainedModel, processor: Callable, size: int, **options: int) -> Work:
    def work(folder: Path) -> None:
        for photos in batches(folder, size):
            ids = model.generate(**processor(photos, return_tensors="pt").to(model.device), **options)
            processor.batch_decode(ids, skip_special_tokens=True)

    return work


def trainer(checkpoint: str) -> Work:
    """One epoch of the stock `Trainer`, straight from pixels."""
    model = transformers.AutoModel.from_pretrained(checkpoint)
    collator = CaptionCollator(transformers.AutoProcessor.from_pretrained(checkpoint))
    device = best_device()
    args = transformers.TrainingArguments(
        "run",
        num_train_epochs=1,
        per_device_train_batch_size=24,
        bf16=best_dtype(device) == torch.bfloat16,
        use_cpu=device.type == "cpu",
        save_strategy="no",
        remove_unused_columns=False,
    )
    return lambda folder: transformers.Trainer(
        model, args, collator, load_captions(folder, make_validation=False)["train"]
    ).train()


def search(count: str) -> Work:
    """Random keys, searched for the 15 regions of 16 photos at a time."""
    bundled = kaug_hf.KnowledgeStore.from_pretrained("bundled")
    keys = normalize(torch.randn(int(count), 768)).half()
    table = bundled.table.take(np.arange(len(keys)) % len(bundled))
    store = kaug_hf.KnowledgeStore(table, keys, bundled.encoder, index=build_index(keys))
    return lambda folder: [
        store.search(some, 10) for some in torch.from_numpy(np.load(folder / "queries.npy")).split(240)
    ]


def score() -> Work:
    def work(folder: Path) -> None:
        rows = json.loads((folder / "predictions.json").read_text())
        kaug_hf.score_captions([row["prediction"] for row in rows], [row["captions"] for row in rows])

    return work
