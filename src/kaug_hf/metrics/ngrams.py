"""Count a corpus's n-grams once, as arrays, for BLEU and CIDEr-D to share."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import chain, count

import numpy as np

ORDERS = 4
Tokens = Sequence[Hashable]


@dataclass(frozen=True)
class Order:
    """The n-grams of one length. Rows are distinct (n-gram, sentence) pairs, sorted in that order."""

    # By n-gram id, ascending: the id of its first n-1 words * vocabulary size + its last word.
    keys: np.ndarray
    gram: np.ndarray
    sentence: np.ndarray
    count: np.ndarray
    group: np.ndarray  # rows with the same n-gram and image share a number
    starts: np.ndarray  # each group's first row
    is_reference: np.ndarray

    def candidate_values(self, values: np.ndarray) -> np.ndarray:
        """By group: the value in its candidate's row, or 0 if only references have the n-gram."""
        return np.where(self.is_reference[self.starts], 0, values[self.starts])

    def reference_counts(self) -> np.ndarray:
        """By group: the n-gram's highest count in any one reference."""
        return np.maximum.reduceat(self.count * self.is_reference, self.starts)


class Corpus:
    """Sentences are numbered image by image: the candidate, then its references."""

    def __init__(self, candidates: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> None:
        sentences = [s for first, rest in zip(candidates, references, strict=True) for s in (first, *rest)]
        sizes = np.array([1 + len(group) for group in references], dtype=np.int64)
        self.images = len(sizes)
        self.candidate = np.cumsum(sizes) - sizes  # by image
        self.image = np.repeat(np.arange(self.images), sizes)  # by sentence, as are the next two
        self.is_reference = np.arange(len(sentences)) != self.candidate[self.image]
        self.length = np.fromiter(map(len, sentences), np.int64, len(sentences))

        vocabulary: defaultdict[Hashable, int] = defaultdict(count().__next__)
        words = np.fromiter(map(vocabulary.__getitem__, chain.from_iterable(sentences)), np.int64)
        self.vocabulary = dict(vocabulary)
        self.orders = self._count(words)

    def _count(self, words: np.ndarray) -> list[Order]:
        sentence = np.repeat(np.arange(len(self.length)), self.length)
        end = np.cumsum(self.length)[sentence]
        start, gram = np.arange(len(words)), np.zeros_like(words)
        orders = []
        for offset in range(ORDERS):
            fits = start + offset < end[start]
            start = start[fits]
            keys, gram = np.unique(
                gram[fits] * len(self.vocabulary) + words[start + offset], return_inverse=True
            )
            orders.append(self._tabulate(keys, gram, sentence[start]))
        return orders

    def _tabulate(self, keys: np.ndarray, gram: np.ndarray, sentence: np.ndarray) -> Order:
        pairs, counts = np.unique(gram * len(self.length) + sentence, return_counts=True)
        gram, sentence = np.divmod(pairs, len(self.length))
        is_start = np.diff(gram * self.images + self.image[sentence], prepend=-1) != 0
        group, starts = np.cumsum(is_start) - 1, np.flatnonzero(is_start)
        return Order(keys, gram, sentence, counts, group, starts, self.is_reference[sentence])
