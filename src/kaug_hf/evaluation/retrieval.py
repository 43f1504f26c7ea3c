"""Image-text retrieval: every caption of a split is ranked for every photo, and the other way."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from kaug_hf import distributed
from kaug_hf.data.captions import load_captions
from kaug_hf.errors import InputError
from kaug_hf.evaluation.answering import Answerer, load_named
from kaug_hf.evaluation.benchmarks import RETRIEVAL, get_benchmark
from kaug_hf.evaluation.leaks import refuse_leak, refuse_training_photos
from kaug_hf.evaluation.results import RECORDED
from kaug_hf.modeling.clmiu.matching import check_matches, match_logits

RANKS = (1, 5, 10)
_PHOTOS_PER_CALL = 16


def run_retrieval(
    model: Any,
    processor: Any,
    knowledge: Any,
    dataset: str | Path | None,
    split: str | None,
    limit: int | None,
) -> dict[str, Any]:
    """The result for a dataset. There are no answers to keep or to resample."""
    items, found = get_benchmark("captions").read(dataset, split)
    assert dataset
    if not (rows := load_captions(dataset, make_validation=found == "validation").get(found)):
        raise InputError(
            f"found no photo of {dataset}, such as {items[0].image}; put them beside the captions"
        )
    model, processor, names = load_named(model, processor, knowledge)
    refuse_leak(getattr(model, "knowledge", None), {item.image: item.truth for item in items})
    if found == "train" and not split:
        refuse_training_photos(model.name_or_path, dataset)
    scores, count = evaluate_retrieval(model, processor, rows, limit), min(len(rows), limit or len(rows))
    extent = {"images": count, "expected": len(items), "ungraded": 0, "partial": count < len(items)}
    record = {**dict.fromkeys(RECORDED), **names, **Answerer(model, processor, None).describe()}
    record |= {"decoding": None, "dataset": str(dataset), "split": found, "version": version("kaug_hf")}
    return {**scores, **extent, "benchmark": RETRIEVAL, "parser": None, **record, "caveats": []}


def evaluate_retrieval(model: Any, processor: Any, split: Any, limit: int | None = None) -> dict[str, float]:
    """`recalls` on the first `limit` photos of a split from `load_captions`, with all their captions."""
    check_matches(model)
    rows = split.select(range(min(limit or len(split), len(split))))
    if len(rows) < 2:
        raise InputError("retrieval ranks photos against each other; give at least 2")
    texts = [caption for group in rows["captions"] for caption in group]
    owners = torch.tensor([row for row, group in enumerate(rows["captions"]) for _ in group])
    parts = {
        start: match_logits(model, processor, rows[start : start + _PHOTOS_PER_CALL]["image"], texts)
        for start in tqdm(distributed.share(range(0, len(rows), _PHOTOS_PER_CALL)), desc="Matching", delay=1)
    }
    parts = {start: scores for one in distributed.gather(parts) for start, scores in one.items()}
    return recalls(torch.cat([parts[start] for start in sorted(parts)]), owners)


def recalls(scores: Tensor, owners: Tensor) -> dict[str, float]:
    """Recall × 100 from `scores` (photos, texts) and each text's photo. A tie counts against the model.

    `text_rK` is the share of photos with one of their own texts among their best K, and `image_rK` that of
    texts with their photo among their best K.
    """
    own = torch.arange(len(scores))[:, None] == owners
    true, wrong = scores.masked_fill(~own, -torch.inf), scores.masked_fill(own, -torch.inf)
    ahead = {name: (~(wrong < true.amax(axis, True))).sum(axis) for name, axis in (("text", 1), ("image", 0))}
    return {f"{name}_r{k}": 100 * (ahead[name] < k).double().mean().item() for name in ahead for k in RANKS}
