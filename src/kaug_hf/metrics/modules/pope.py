"""POPE, by LLaVA's rule. Each reference is yes or no."""

from typing import Any

import evaluate

from kaug_hf.metrics.adapters import module_info
from kaug_hf.metrics.counts import Scores, total
from kaug_hf.metrics.yes_no import as_label, pope_counts, pope_scores


class Pope(evaluate.Metric):
    def _info(self) -> Any:
        return module_info(__doc__, references=str)

    def _compute(self, predictions: list[str], references: list[str]) -> Scores:
        labels = [as_label(label, "references") for label in references]
        return pope_scores(total(map(pope_counts, predictions, labels)))
