"""Count what a reader leaves out, and say so."""

import logging
from collections import Counter, defaultdict

logger = logging.getLogger(__name__)

_EXAMPLES = 3


class Skipped:
    """Counts by reason, with the first few examples of each."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._examples: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, reason: str, example: str) -> None:
        self.counts[reason] += 1
        if self.counts[reason] <= _EXAMPLES:
            self._examples[reason].append(example)

    def describe(self) -> list[str]:
        return [
            f"{count:,} {reason}: {'; '.join(self._examples[reason])}{'; ...' * (count > _EXAMPLES)}"
            for reason, count in self.counts.items()
        ]

    def log(self, source: object) -> None:
        for line in self.describe():
            logger.warning("%s: skipped %s", source, line)
