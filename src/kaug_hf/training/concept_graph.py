"""The graph that a new CLMIU model starts with, and the store that finds its concepts."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kaug_hf import distributed
from kaug_hf.errors import InputError
from kaug_hf.knowledge.graph import ConceptGraph, build_graph
from kaug_hf.knowledge.graph.build import graph_files
from kaug_hf.training.cache import file_digest, fingerprint

_OPTIONS = ("similarity", "min_count")


def graph_digests(sources: Sequence[Path]) -> list[str]:
    return [file_digest({"path": file}) for file in graph_files(sources)]


def cached_graph(
    captions: list[str], sources: Sequence[Path], size: int, options: Mapping[str, Any], folder: Path
) -> ConceptGraph:
    """Built once, so that every process and every resumed run has the very same vectors."""
    if unknown := set(options) - set(_OPTIONS):
        raise InputError(f"CLMIU has no option {min(unknown)}; use {' or '.join(_OPTIONS)} in the recipe")
    glove = file_digest({"path": options.get("similarity", "")})
    folder /= fingerprint([captions, graph_digests(sources), size, dict(options), glove])
    with distributed.main_first():
        if not folder.is_dir():
            print("Building the concept graph", file=sys.stderr)
            partial = folder.with_suffix(f".{distributed.rank()}.tmp")
            graph = build_graph(captions, sources, size=size, **options)
            graph.save_pretrained(partial)
            partial.rename(folder)
            print(graph, file=sys.stderr)
    return ConceptGraph.from_pretrained(folder)
