"""From captions and ConceptNet's files to a concept graph."""

import logging
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch

from kaug_hf.errors import InputError
from kaug_hf.knowledge.graph.concepts import find_concepts
from kaug_hf.knowledge.graph.graph import ConceptGraph
from kaug_hf.knowledge.graph.similarity import DEFAULT_WORD_VECTORS, word_vectors
from kaug_hf.knowledge.graph.transe import train_transe
from kaug_hf.knowledge.sources.conceptnet import english, read_triples

logger = logging.getLogger(__name__)

_MAX_WORDS = 2
# Graph attention does not read relations, so it would take a denial for a link.
_UNUSED_RELATIONS = ("Not", "ExternalURL", "dbpedia", "Etymolog")
# For each concept. The best connected are embedded, and the most similar of those are kept.
_CANDIDATES, _NEIGHBOURS = 128, 32


def build_graph(
    captions: Iterable[str],
    sources: Sequence[str | Path] | str | Path = (),
    *,
    similarity: str | Path = DEFAULT_WORD_VECTORS,
    size: int = 256,
    min_count: int = 5,
) -> ConceptGraph:
    """The captions' nouns and verbs, their closest neighbours, and every edge among those.

    Args:
        captions: The training captions. They choose the vocabulary, and never one photo's concepts.
        sources: ConceptNet's assertions file, files of triples, or folders of them, gzipped or not.
        similarity: A sentence-transformers model or a GloVe text file.
        size: That of the TransE vectors.
        min_count: A rarer word is no concept.
    """
    concepts = find_concepts(captions, min_count)
    names, relations, edges = _read_edges(graph_files(sources), [concept.name for concept in concepts])
    degrees = np.bincount(edges[:, ::2].ravel(), minlength=len(names))
    pairs = np.concatenate([edges[:, ::2], edges[:, ::-2]])
    pairs = np.unique(pairs[pairs[:, 0] < len(concepts)], axis=0)  # (concept, neighbour)
    pairs = _best(pairs, degrees[pairs[:, 1]], _CANDIDATES)
    kept, vectors = np.arange(len(concepts)), torch.zeros(len(concepts), 1)
    if len(pairs):
        near = np.union1d(kept, pairs[:, 1])
        vectors = word_vectors([names[node] for node in near], similarity)
        chunks = torch.from_numpy(near.searchsorted(pairs)).split(16384)
        cosines = torch.cat([vectors[chunk].prod(1).sum(-1) for chunk in chunks]).numpy()
        kept = np.union1d(kept, _best(pairs, cosines, _NEIGHBOURS)[:, 1])
        vectors = vectors[near.searchsorted(kept)]
    else:
        logger.warning(
            "None of the captions' %d concepts has an edge, so the graph adds no common sense; "
            "give --graph ConceptNet's assertions file, or lines such as dog,IsA,pet",
            len(concepts),
        )
    edges = edges[np.isin(edges[:, ::2], kept).all(1)]
    edges[:, ::2] = kept.searchsorted(edges[:, ::2])
    triples = torch.from_numpy(np.unique(edges, axis=0))
    return ConceptGraph(
        [names[node] for node in kept],
        {form: node for node, concept in enumerate(concepts) for form in (*concept.forms, concept.name)},
        [[concept.entry.text, concept.entry.type] for concept in concepts],
        relations,
        triples,
        train_transe(triples, len(kept), len(relations), size)[0].half(),
        vectors.half(),
    )


def graph_files(sources: Sequence[str | Path] | str | Path) -> list[Path]:
    """The files, with each folder replaced by the tables in it."""
    files = []
    for path in map(Path, [sources] if isinstance(sources, str | Path) else sources):
        found = sorted(path.rglob("[!.]*.[ct]sv*")) if path.is_dir() else [path] * path.is_file()
        if not found:
            raise InputError(f"{path} is no file of edges, nor a folder of .csv or .tsv ones; check the path")
        files += found
    return files


def _read_edges(files: list[Path], concepts: list[str]) -> tuple[list[str], list[str], np.ndarray]:
    """One pass that keeps only the English terms, and 12 bytes for each edge. The concepts come first."""
    nodes = {name: node for node, name in enumerate(concepts)}
    relations: dict[str, int] = {}
    edges = array("i")
    for file in files:
        for triple in read_triples(file):
            head, tail = english(triple.head, False), english(triple.tail, False)
            short = head and tail and max(head.count(" "), tail.count(" ")) < _MAX_WORDS
            if short and head != tail and not triple.relation.startswith(_UNUSED_RELATIONS):
                edges.append(nodes.setdefault(head, len(nodes)))
                edges.append(relations.setdefault(triple.relation, len(relations)))
                edges.append(nodes.setdefault(tail, len(nodes)))
    return list(nodes), list(relations), np.array(edges, np.int32).reshape(-1, 3)


def _best(pairs: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """The `count` highest-scoring rows for each value of the first column."""
    pairs = pairs[np.lexsort((-scores, pairs[:, 0]))]
    return pairs[np.arange(len(pairs)) - pairs[:, 0].searchsorted(pairs[:, 0]) < count]
