"""ROUGE-L (Lin, 2004), with the COCO evaluation's handling of several references."""

from collections.abc import Hashable, Sequence

from kaug_hf.metrics.ngrams import Tokens

_BETA_SQUARED = 1.2**2


def rouge_l(candidate: Tokens, references: Sequence[Tokens]) -> float:
    """One image's score, ×100. Precision and recall each take their best reference."""
    positions: dict[Hashable, int] = {}
    for index, word in enumerate(candidate):
        positions[word] = positions.get(word, 0) | 1 << index
    ones = (1 << len(candidate)) - 1
    longest, recall = 0, 0.0
    for reference in references:
        # Bit-parallel longest common subsequence (Crochemore et al., 2001): each zero bit is one match.
        row = ones
        for mask in filter(None, map(positions.get, reference)):
            matched = row & mask
            row = (row + matched) | (row - matched)
        if common := len(candidate) - (row & ones).bit_count():
            longest, recall = max(longest, common), max(recall, common / len(reference))
    if not longest:
        return 0.0
    precision = longest / len(candidate)
    return 100 * (1 + _BETA_SQUARED) * precision * recall / (recall + _BETA_SQUARED * precision)
