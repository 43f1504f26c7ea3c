"""The concept graph, and the small part of it that one photo calls up."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from kaug_hf.errors import InputError
from kaug_hf.hub.files import check_format, fetch, read_json
from kaug_hf.knowledge.entry import Entry
from kaug_hf.knowledge.graph.concepts import words_of

GRAPH_FORMAT = 1
NO_NODE = -1
_NAMES, _TENSORS = "graph.json", "graph.safetensors"


@dataclass(frozen=True, eq=False, repr=False)
class ConceptGraph:
    """Make one with `build_graph`. Like a store, it never changes.

    Args:
        names: The nodes: the concept vocabulary, then its neighbours.
        forms: The node that each inflected word names.
        entries: The text and type of the store entry that finds each concept of the vocabulary.
        edges: Rows of (head, relation, tail).
        embeddings: The nodes' TransE vectors.
        word_vectors: The nodes' unit vectors for word similarity.
    """

    names: list[str]
    forms: dict[str, int]
    entries: list[Sequence[str]]
    relations: list[str]
    edges: Tensor
    embeddings: Tensor
    word_vectors: Tensor

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"ConceptGraph({len(self.entries):,} concepts, {len(self):,} nodes, {len(self.edges):,} edges)"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def store_entries(self) -> list[Entry]:
        """The vocabulary, for `build_store`."""
        return [Entry(text, kind) for text, kind in self.entries]

    @cached_property
    def nodes(self) -> dict[str, int]:
        """The node of each name and inflected word."""
        return {name: node for node, name in enumerate(self.names)} | self.forms

    def find(self, text: str) -> list[int]:
        """The node that the whole text names, or else the vocabulary's concepts in it, if any."""
        words = words_of(text)
        if (whole := self.nodes.get(" ".join(words))) is not None:
            return [whole]
        return [self.forms[word] for word in words if word in self.forms]

    @cached_property
    def _pairs(self) -> np.ndarray:
        """Each edge in both directions as one number, sorted. The last is above any real pair."""
        heads, _, tails = self.edges.long().numpy().T
        return np.unique(np.r_[heads * len(self) + tails, tails * len(self) + heads, len(self) ** 2])

    @cached_property
    def _vectors(self) -> np.ndarray:
        return self.word_vectors.float().numpy()

    def around(self, seeds: Iterable[int], neighbours: int) -> list[int]:
        """The seeds, then each one's `neighbours` that are most like all the seeds together."""
        seeds = list(dict.fromkeys(seeds))
        found, topic = dict.fromkeys(seeds), self._vectors[seeds].sum(0)
        for seed in seeds:
            start, end = self._pairs.searchsorted([seed * len(self), (seed + 1) * len(self)])
            near = self._pairs[start:end] % len(self)
            ranked = near[np.argsort(-(self._vectors[near] @ topic), kind="stable")].tolist()
            found |= dict.fromkeys([node for node in ranked if node not in seeds][:neighbours])
        return list(found)

    def adjacency(self, nodes: Tensor) -> Tensor:
        """Node ids (..., n), padded with -1 -> (..., n, n): true where an edge runs either way."""
        ids = nodes.cpu().numpy()
        asked = ids[..., :, None] * len(self) + ids[..., None, :]
        joined = torch.from_numpy(self._pairs[self._pairs.searchsorted(asked)] == asked).to(nodes.device)
        return joined & (nodes[..., :, None] != NO_NODE) & (nodes[..., None, :] != NO_NODE)

    def edges_among(self, nodes: Sequence[int]) -> list[tuple[int, str, int]]:
        """(head, relation, tail) for the edges that join these nodes; the ends are places in `nodes`."""
        inside = torch.isin(self.edges[:, ::2], self.edges.new_tensor(nodes)).all(1)
        return [
            (nodes.index(h), self.relations[r], nodes.index(t)) for h, r, t in self.edges[inside].tolist()
        ]

    def save_pretrained(self, folder: str | Path) -> None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        names = {name: getattr(self, name) for name in ("names", "forms", "entries", "relations")}
        tensors = {name: getattr(self, name).contiguous() for name in ("edges", "embeddings", "word_vectors")}
        save_file(tensors, Path(folder, _TENSORS))
        Path(folder, _NAMES).write_text(json.dumps({"format_version": GRAPH_FORMAT, **names}), "utf-8")

    @classmethod
    def from_pretrained(cls, source: str | Path, **options: Any) -> Self:
        """Open a graph's folder or Hub id. `options` are those of a Hub download."""
        names = read_json(fetch(source, _NAMES, "graph", **options))
        check_format(names.pop("format_version", None), GRAPH_FORMAT, f"the graph of {source}")
        try:
            names |= load_file(fetch(source, _TENSORS, "graph", **options))
            return cls(**names)
        except (SafetensorError, TypeError) as error:
            raise InputError(f"the graph of {source} is damaged; copy or download it again") from error
