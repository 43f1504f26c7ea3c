"""CIDEr-D (Vedantam et al., 2015), per image."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np

from kaug_hf.errors import InputError
from kaug_hf.metrics.ngrams import ORDERS, Corpus, Order, Tokens

logger = logging.getLogger(__name__)

_SIGMA = 6.0
_SCALE = 10 * 100  # the metric's own factor, then the papers'


class DocumentFrequencies:
    """For each n-gram, how many images have it in a reference. Build it once to score small batches.

    Args:
        references: For each image, its tokenised references. Tokens may be words or ids.
    """

    def __init__(self, references: Sequence[Sequence[Tokens]]) -> None:
        if len(references) < 2:
            raise InputError("document frequencies need the references of at least two images; pass more")
        corpus = Corpus([()] * len(references), references)
        self.images = corpus.images
        self._vocabulary = corpus.vocabulary
        self._tables = [(order.keys, _frequencies(order)) for order in corpus.orders]

    def look_up(self, corpus: Corpus) -> Iterator[np.ndarray]:
        """For each order, the frequencies of another corpus's n-grams."""
        words = np.array([self._vocabulary.get(word, -1) for word in corpus.vocabulary], dtype=np.int64)
        ids = np.zeros(1, np.int64)  # our id for each of its shorter n-grams, or -1
        for order, (keys, frequencies) in zip(corpus.orders, self._tables, strict=True):
            prefix, word = np.divmod(order.keys, len(words))
            wanted = ids[prefix] * len(self._vocabulary) + words[word]
            ids = np.searchsorted(keys, wanted)
            known = (words[word] >= 0) & (ids < len(keys))
            known[known] = keys[ids[known]] == wanted[known]
            found = np.zeros(len(ids), np.int64)
            found[known] = frequencies[ids[known]]
            ids[~known] = -1
            yield found


def cider_d(
    candidates: Sequence[Tokens],
    references: Sequence[Sequence[Tokens]],
    frequencies: DocumentFrequencies | None = None,
) -> np.ndarray:
    """Each tokenised candidate's score, ×100. Tokens may be words or ids, and may include an end token."""
    check_aligned(candidates, references)
    return cider_of_corpus(Corpus(candidates, references), frequencies)


def check_aligned(candidates: Sequence[object], references: Sequence[Sequence[object]]) -> None:
    if len(candidates) != len(references):
        raise InputError(
            f"{len(candidates)} predictions but {len(references)} lists of references; give one list for each"
        )
    if not len(candidates):
        raise InputError("there are no predictions to score; give at least two")
    for index, group in enumerate(references):
        if not len(group):
            raise InputError(f"prediction {index} has no references; give it one or leave it out")


def cider_of_corpus(corpus: Corpus, frequencies: DocumentFrequencies | None) -> np.ndarray:
    if frequencies is None and corpus.images < 2:
        raise InputError(
            "CIDEr weighs words by their rarity across images, so one image alone always scores 0; "
            "score several together, or pass frequencies=kaug_hf.metrics.document_frequencies(all_references)"
        )
    counts = frequencies.look_up(corpus) if frequencies else map(_frequencies, corpus.orders)
    images = frequencies.images if frequencies else corpus.images
    weights = [np.log(images / np.maximum(count, 1)) for count in counts]
    similarity = sum(_cosines(corpus, *pair) for pair in zip(corpus.orders, weights, strict=True))
    if not any(w[o.gram[o.is_reference]].any() for o, w in zip(corpus.orders, weights, strict=True)):
        logger.warning("CIDEr is 0 because every image has the same references; score more varied images")

    bigrams = np.maximum(corpus.length - 1, 0)  # the reference implementation's measure of length
    penalty = np.exp(-((bigrams - bigrams[corpus.candidate][corpus.image]) ** 2) / (2 * _SIGMA**2))
    total = np.bincount(corpus.image, similarity * penalty)
    return _SCALE * total / ORDERS / np.bincount(corpus.image, corpus.is_reference)


def _frequencies(order: Order) -> np.ndarray:
    return np.bincount(order.gram[order.starts][order.reference_counts() > 0], minlength=len(order.keys))


def _cosines(corpus: Corpus, order: Order, weights: np.ndarray) -> np.ndarray:
    """By sentence: a reference's clipped cosine with its candidate, and 0 for a candidate."""
    value = order.count * weights[order.gram]
    clipped = np.minimum(order.candidate_values(value)[order.group], value) * order.is_reference
    sentences = len(corpus.length)
    overlap = np.bincount(order.sentence, clipped * value, sentences)
    norm = np.sqrt(np.bincount(order.sentence, value**2, sentences))
    norms = norm * norm[corpus.candidate][corpus.image]
    return np.divide(overlap, norms, out=np.zeros(sentences), where=norms > 0)
