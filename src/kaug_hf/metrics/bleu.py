"""Corpus BLEU (Papineni et al., 2002), smoothed as in the COCO evaluation."""

import math

import numpy as np

from kaug_hf.metrics.counts import Counts
from kaug_hf.metrics.ngrams import ORDERS, Corpus

_TINY, _SMALL = 1e-15, 1e-9


def bleu_counts(corpus: Corpus) -> dict[str, np.ndarray]:
    """By image."""
    lengths = corpus.length[corpus.candidate]
    counts = {"reference_words": _closest_reference_lengths(corpus)}
    for n, order in enumerate(corpus.orders, 1):
        matches = np.minimum(order.candidate_values(order.count), order.reference_counts())
        counts[f"matches{n}"] = np.bincount(
            corpus.image[order.sentence[order.starts]], matches, corpus.images
        )
        counts[f"grams{n}"] = np.maximum(lengths - n + 1, 0)
    return counts


def bleu(sums: Counts) -> dict[str, float]:
    """BLEU-1 to BLEU-4, ×100."""
    ratio = (sums["grams1"] + _TINY) / (sums["reference_words"] + _SMALL)
    brevity = math.exp(min(0.0, 1 - 1 / ratio))
    scores, product = {}, 1.0
    for n in range(1, ORDERS + 1):
        product *= (sums[f"matches{n}"] + _TINY) / (sums[f"grams{n}"] + _SMALL)
        scores[f"bleu{n}"] = 100 * brevity * product ** (1 / n)
    return scores


def _closest_reference_lengths(corpus: Corpus) -> np.ndarray:
    """By image. A tie goes to the shorter reference."""
    base = corpus.length.max() + 1
    distance = np.abs(corpus.length - corpus.length[corpus.candidate][corpus.image])
    rank = np.where(corpus.is_reference, distance, base) * base + corpus.length
    return np.minimum.reduceat(rank, corpus.candidate) % base
