"""The commonsense graph that CLMIU reads."""

from kaug_hf.knowledge.graph.build import build_graph
from kaug_hf.knowledge.graph.graph import ConceptGraph

__all__ = ["ConceptGraph", "build_graph"]
