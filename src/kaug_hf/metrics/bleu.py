"""Corpus BLEU (Papineni et al., 2002), smoothed as in the COCO evaluation."""

import math

import numpy as np

from kaug_hf.metrics.ngrams import Corpus

_TINY, _SMALL = 1e-15, 1e-9


def bleu(corpus: Corpus) -> list[float]:
    """BLEU-1 to BLEU-4, ×100."""
    lengths = corpus.length[corpus.candidate]
    ratio = (lengths.sum() + _TINY) / (_closest_reference_lengths(corpus).sum() + _SMALL)
    brevity = math.exp(min(0.0, 1 - 1 / ratio))
    scores, product = [], 1.0
    for n, order in enumerate(corpus.orders, 1):
        matches = np.minimum(order.candidate_values(order.count), order.reference_counts()).sum()
        product *= (matches + _TINY) / (np.maximum(lengths - n + 1, 0).sum() + _SMALL)
        scores.append(float(100 * brevity * product ** (1 / n)))
    return scores


def _closest_reference_lengths(corpus: Corpus) -> np.ndarray:
    """By image. A tie goes to the shorter reference."""
    base = corpus.length.max() + 1
    distance = np.abs(corpus.length - corpus.length[corpus.candidate][corpus.image])
    rank = np.where(corpus.is_reference, distance, base) * base + corpus.length
    return np.minimum.reduceat(rank, corpus.candidate) % base
