"""MME. Each reference is yes or no; `subtasks` and `images` say which pair each question belongs to."""

from typing import Any

import evaluate

from kaug_hf.metrics.adapters import module_info
from kaug_hf.metrics.counts import Scores, total
from kaug_hf.metrics.yes_no import as_label, mme_counts, mme_scores, mme_subtask


class Mme(evaluate.Metric):
    def _info(self) -> Any:
        return module_info(__doc__, references=str, subtasks=str, images=str)

    def _compute(
        self, predictions: list[str], references: list[str], subtasks: list[str], images: list[str]
    ) -> Scores:
        names = [mme_subtask(name, "subtasks") for name in subtasks]
        labels = [as_label(label, "references") for label in references]
        counts = list(
            zip(names, mme_counts(predictions, labels, list(zip(names, images, strict=True))), strict=True)
        )
        return mme_scores({name: total(one for own, one in counts if own == name) for name in set(names)})
