"""Caption metrics, with no Java."""

from kaug_hf.metrics.captions import document_frequencies, score_captions
from kaug_hf.metrics.cider import DocumentFrequencies, cider_d
from kaug_hf.metrics.tokenizer import tokenize

__all__ = ["DocumentFrequencies", "cider_d", "document_frequencies", "score_captions", "tokenize"]
