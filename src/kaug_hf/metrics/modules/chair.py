"""CHAIR. Each reference lists the objects in a photo; `synonyms` are the lines of a synonym file."""

from typing import Any

import evaluate

from kaug_hf.metrics.adapters import module_info
from kaug_hf.metrics.chair import Synonyms, chair_scores
from kaug_hf.metrics.counts import Scores, total


class Chair(evaluate.Metric):
    def _info(self) -> Any:
        return module_info(__doc__, references=list)

    def _compute(
        self, predictions: list[str], references: list[list[str]], synonyms: list[str] | None = None
    ) -> Scores:
        return chair_scores(total(map(Synonyms(synonyms).counts, predictions, references)))
