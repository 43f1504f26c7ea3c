"""Score captions against references."""

from collections.abc import Sequence

import numpy as np

from kaug_hf.errors import InputError
from kaug_hf.metrics.bleu import bleu, bleu_counts
from kaug_hf.metrics.cider import DocumentFrequencies, check_aligned, cider_of_corpus
from kaug_hf.metrics.counts import Counts
from kaug_hf.metrics.ngrams import Corpus
from kaug_hf.metrics.rouge import rouge_l
from kaug_hf.metrics.tokenizer import tokenize


def score_captions(
    predictions: Sequence[str],
    references: Sequence[Sequence[str]],
    frequencies: DocumentFrequencies | None = None,
) -> dict[str, float]:
    """Return `bleu1` to `bleu4`, `rouge_l` and `cider` (CIDEr-D), on the papers' ×100 scale.

    Args:
        predictions: One caption for each image.
        references: One or more captions for each image.
        frequencies: CIDEr's word weights, from `document_frequencies`. By default they come from
            `references`, as in the papers, which takes at least two images.
    """
    counts = caption_counts(predictions, references, frequencies)
    return caption_scores({name: float(values.sum()) for name, values in counts.items()})


def caption_counts(
    predictions: Sequence[str],
    references: Sequence[Sequence[str]],
    frequencies: DocumentFrequencies | None = None,
) -> dict[str, np.ndarray]:
    """By image."""
    candidates = _tokenize_all(predictions, "predictions")
    targets = _tokenize_references(references)
    check_aligned(candidates, targets)
    corpus = Corpus(candidates, targets)
    return {
        **bleu_counts(corpus),
        "rouge_l": np.array(list(map(rouge_l, candidates, targets))),
        "cider": cider_of_corpus(corpus, frequencies),
        "images": np.ones(corpus.images),
    }


def caption_scores(sums: Counts) -> dict[str, float]:
    return bleu(sums) | {name: sums[name] / sums["images"] for name in ("rouge_l", "cider")}


def document_frequencies(references: Sequence[Sequence[str]]) -> DocumentFrequencies:
    """CIDEr's word weights from a whole dataset's references, for scoring a few images at a time."""
    return DocumentFrequencies(_tokenize_references(references))


def _tokenize_references(references: Sequence[Sequence[str]]) -> list[list[list[str]]]:
    return [_tokenize_all(group, "each image's references") for group in references]


def _tokenize_all(captions: Sequence[str], role: str) -> list[list[str]]:
    try:
        if not isinstance(captions, str | dict):
            return list(map(tokenize, captions))
    except (AttributeError, TypeError):
        pass
    raise InputError(f"{role} must be a list of strings, not {captions!r:.60}")
