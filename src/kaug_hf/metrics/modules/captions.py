"""BLEU-1 to BLEU-4, ROUGE-L and CIDEr-D; with `extra=["meteor", "spice"]`, those too."""

from collections.abc import Sequence
from typing import Any

import evaluate

from kaug_hf.metrics import score_captions
from kaug_hf.metrics.adapters import module_info
from kaug_hf.metrics.java import JavaMetric


class Captions(evaluate.Metric):
    def _info(self) -> Any:
        return module_info(__doc__, references=list)

    def _compute(
        self,
        predictions: list[str],
        references: list[list[str]],
        frequencies: Any = None,
        extra: Sequence[str] = (),
    ) -> dict[str, float]:
        scores = score_captions(predictions, references, frequencies)
        return scores | {name: JavaMetric(name)(predictions, references) for name in extra}
