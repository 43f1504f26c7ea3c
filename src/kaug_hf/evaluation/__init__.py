"""Benchmarks: running a model on one, scoring predictions, and comparing runs."""

from kaug_hf.evaluation.judges import EndpointJudge, Judge, LocalJudge
from kaug_hf.evaluation.runner import evaluate
from kaug_hf.evaluation.scoring import score_predictions

__all__ = ["EndpointJudge", "Judge", "LocalJudge", "evaluate", "score_predictions"]
