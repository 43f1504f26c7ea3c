"""Every score here is a function of counts summed over items, so a resample needs no rescoring."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

Counts = Mapping[str, float]
Scores = dict[str, Any]  # None where there was nothing to count


def total(counts: Iterable[Counts]) -> Counts:
    """The sums. A name that never came up counts 0."""
    sums: Counter[str] = Counter()
    for one in counts:
        sums.update(one)
    return sums


def percent(part: float, whole: float) -> float | None:
    return 100 * part / whole if whole else None
