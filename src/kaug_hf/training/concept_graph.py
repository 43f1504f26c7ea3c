"""The graph that a new CLMIU model starts with."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from kaug_hf import distributed
from kaug_hf.errors import InputError
from kaug_hf.knowledge.graph import ConceptGraph, build_graph
from kaug_hf.training.cache import file_digest, fingerprint
from kaug_hf.training.stage import Sources

_OPTIONS = ("similarity", "min_count")


def cached_graph(
    captions: list[str], sources: Sources, digests: Sequence[str], size: int, options: Mapping[str, Any]
) -> ConceptGraph:
    """Built once, so that every process and every resumed run has the very same vectors.

    Args:
        digests: Those of the files in `sources.graph`.
    """
    if unknown := set(options) - set(_OPTIONS):
        raise InputError(f"CLMIU has no option {min(unknown)}; use {' or '.join(_OPTIONS)} in the recipe")
    glove = file_digest(options.get("similarity", ""))
    folder = sources.cache_dir / "graphs" / fingerprint([captions, digests, size, dict(options), glove])
    with distributed.main_first():
        if not folder.is_dir():
            print("Building the concept graph", file=sys.stderr)
            partial = folder.with_suffix(f".{distributed.rank()}.tmp")
            graph = build_graph(captions, sources.graph, size=size, **options)
            graph.save_pretrained(partial)
            partial.rename(folder)
            print(graph, file=sys.stderr)
    return ConceptGraph.from_pretrained(folder)
