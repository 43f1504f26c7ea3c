"""Why a model said each word."""

from kaug_hf.explain.explanation import Explanation
from kaug_hf.explain.run import explain

__all__ = ["Explanation", "explain"]
