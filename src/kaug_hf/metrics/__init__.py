"""Caption, hallucination and yes-or-no metrics."""

from kaug_hf.metrics.adapters import compute_metrics, metric_path
from kaug_hf.metrics.captions import document_frequencies, score_captions
from kaug_hf.metrics.cider import DocumentFrequencies, cider_d
from kaug_hf.metrics.tokenizer import tokenize

__all__ = [
    "DocumentFrequencies",
    "cider_d",
    "compute_metrics",
    "document_frequencies",
    "metric_path",
    "score_captions",
    "tokenize",
]
