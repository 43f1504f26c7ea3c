"""The metrics in the shapes that `evaluate` and `Trainer` take."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kaug_hf.errors import InputError, require
from kaug_hf.metrics.captions import score_captions

_MODULES = Path(__file__).with_name("modules")


def metric_path(name: str) -> str:
    """What `evaluate.load` takes to load `captions`, `chair`, `mme` or `pope`, with no network."""
    known = {path.stem: path for path in sorted(_MODULES.glob("[a-z]*.py"))}
    if name not in known:
        raise InputError(f"unknown metric {name}; choose from {', '.join(known)}")
    return str(known[name])


def module_info(description: str | None, **columns: type) -> Any:
    """A module's signature: `predictions`, and other columns that hold a text or a list of texts."""
    import datasets

    text = datasets.Value("string")
    kinds = {name: datasets.List(text) if kind is list else text for name, kind in columns.items()}
    features = datasets.Features({"predictions": text, **kinds})
    return require("evaluate", "evaluate").MetricInfo(description=description, citation="", features=features)


def compute_metrics(
    tokenizer: Any,
    references: Sequence[Any] | None = None,
    score: Callable[..., dict[str, float]] = score_captions,
) -> Callable[[Any], dict[str, float]]:
    """A `compute_metrics` for `Seq2SeqTrainer` with `predict_with_generate=True`.

    Args:
        tokenizer: A tokenizer or a processor.
        references: For each validation row, in order, its references. By default, those in its labels.
        score: Takes `predictions` and `references`, as the `compute` of an `evaluate` module does.
    """
    repeats_prompt = hasattr(tokenizer, "image_token")  # as a VLM's `generate` does
    tokenizer = getattr(tokenizer, "tokenizer", tokenizer)

    def decode(rows: Any) -> list[str]:
        texts = tokenizer.batch_decode([row[row >= 0].tolist() for row in rows], skip_special_tokens=True)
        return [text.strip() for text in texts]

    def captions_in(labels: np.ndarray) -> list[str]:
        # A row may hold several captions end to end.
        parts = np.split(labels.ravel(), np.flatnonzero(labels.ravel() == tokenizer.eos_token_id) + 1)
        return list(filter(None, decode(parts)))

    def compute(evaluated: Any) -> dict[str, float]:
        ids = evaluated.predictions
        if not isinstance(ids, np.ndarray) or ids.dtype.kind != "i":
            raise InputError("these metrics score generated text, not logits; set predict_with_generate=True")
        if repeats_prompt and evaluated.inputs is None:
            raise InputError('the prompts must not be scored as answers; set include_for_metrics=["inputs"]')
        rows = list(map(_after, ids, evaluated.inputs)) if repeats_prompt else ids
        targets = list(map(captions_in, evaluated.label_ids)) if references is None else references
        return score(predictions=decode(rows), references=targets)

    return compute


def _after(row: np.ndarray, prompt: np.ndarray) -> np.ndarray:
    prompt = prompt[prompt >= 0]
    return row[len(prompt) :] if np.array_equal(row[: len(prompt)], prompt) else row
