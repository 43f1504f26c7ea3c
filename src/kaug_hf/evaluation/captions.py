"""Caption metrics for a model on any captioned dataset."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from torch.utils.data import default_collate
from tqdm.auto import tqdm

from kaug_hf.data.captions import load_captions, split_captions
from kaug_hf.data.feature_files import FeatureFiles
from kaug_hf.errors import InputError
from kaug_hf.evaluation.leaks import refuse_leak
from kaug_hf.inference.generation import BATCH_SIZE, prepare, write_texts
from kaug_hf.metrics import score_captions, tokenize

_HELD_OUT_FIRST = ("test", "validation", "train")
# Not "on" or "in": "with a hat on" and "jumps in" are whole.
_DANGLING = frozenset("a an the of with and at to for from into his their its while".split())  # noqa: SIM905


def ends_mid_phrase(caption: str) -> bool:
    """Whether an English caption stops at an article, a preposition or the like."""
    words = tokenize(caption)
    return not words or words[-1] in _DANGLING


def evaluate_captions(
    model: Any, processor: Any, dataset: str, split: str | None = None, features: Sequence[Path] = ()
) -> dict[str, Any]:
    """Caption one split, by default the most held-out, and score it.

    Asked for a `validation` split that the dataset lacks, it makes the one that training made.

    Args:
        features: HDF5 files with views of the images. A model with no retriever needs no photos.
    """
    files = FeatureFiles(features) if features else None
    if files and not hasattr(model.config, "views"):
        raise InputError("KAug reads photos, not precomputed features; leave out --features")
    split, rows = _read(dataset, split, needs_photos=not files or model.config.retriever_config is not None)
    references = {row["image_id"]: list(row["captions"]) for row in rows}
    for member in getattr(model, "members", [model]):
        refuse_leak(member.knowledge, references)
        if files and member.config.external_views != model.config.external_views:
            raise InputError("the models read different precomputed views; evaluate them one at a time")
    if files:
        files.check_used(model.config.external_views)
    captions: list[str] = []
    remaining = iter(tqdm(rows, desc="Captioning", unit=" images", delay=1))
    while batch := list(islice(remaining, BATCH_SIZE)):
        inputs = dict(prepare(processor, [row["image"] for row in batch])) if "image" in batch[0] else {}
        if files:
            inputs["features"] = default_collate(
                [files.read(row["image_id"], model.config.external_views) for row in batch]
            )
        captions += [texts[0] for texts in write_texts(model, processor, inputs)]
    return {
        **score_captions(captions, list(references.values())),
        "ends_mid_phrase": 100 * sum(map(ends_mid_phrase, captions)) / len(captions),
        "images": len(captions),
        "split": split,
    }


def _read(dataset: str, split: str | None, needs_photos: bool) -> tuple[str, Any]:
    splits = load_captions(dataset, make_validation=split == "validation") if needs_photos else None
    for name in [split] if split else _HELD_OUT_FIRST:
        if splits is not None:
            rows = splits.get(name)
        else:
            rows = [{"image_id": image, "captions": texts} for image, texts in split_captions(dataset, name)]
        if rows:
            return name, rows
    raise InputError(f"{dataset} has no {split or 'captioned'} split; leave out --split, or give another")
