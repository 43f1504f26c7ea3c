"""The concept graph: TransE on held-out edges, and the memory that reading ConceptNet takes.

    python benchmarks/clmiu_graph.py transe CHECKPOINT
    python benchmarks/clmiu_graph.py memory

`memory` builds from a made-up assertions file of 3.5 million English edges over 1.5 million terms.
Lines in other languages cost time, and no memory.
"""

import gzip
import resource
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from kaug_hf import ConceptGraph, KnowledgeStore, build_graph
from kaug_hf.knowledge.graph.transe import train_transe

HELD_OUT = 1000
EDGES, TERMS, CONCEPTS = 3_500_000, 1_500_000, 1000


def transe(checkpoint: str) -> None:
    graph = ConceptGraph.from_pretrained(Path(checkpoint, "graph"))
    edges = graph.edges[torch.randperm(len(graph.edges), generator=torch.Generator().manual_seed(0))].long()
    nodes, relations = train_transe(
        edges[HELD_OUT:], len(graph), len(graph.relations), graph.embeddings.shape[1]
    )
    heads, kinds, tails = edges[:HELD_OUT].T
    popularity = edges[HELD_OUT:, 2].bincount(minlength=len(graph)).expand(HELD_OUT, -1)
    print(f"{graph}; by chance, {1000 / len(graph):.2f}% in the best 10")
    for name, distances in (
        ("TransE", torch.cdist(nodes[heads] + relations[kinds], nodes, p=1)),
        ("commonest tails", -popularity),
    ):
        ranks = (distances <= distances.gather(1, tails[:, None])).sum(1)  # unfiltered
        print(
            f"{name}: {100 * (ranks <= 10).float().mean():.1f}% in the best 10, median rank {ranks.median()}"
        )


def memory() -> None:
    words = [text for text in KnowledgeStore.from_pretrained("bundled").texts if text.isalpha()][:CONCEPTS]
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "assertions.csv.gz")
        with gzip.open(file, "wt", compresslevel=1) as lines:
            for _ in range(EDGES // 10_000):
                for pair in (TERMS * random.random((10_000, 2)) ** [1, 1.5]).astype(int).tolist():
                    head, tail = (words[n] if n < len(words) else f"term_{n}" for n in pair)
                    lines.write(f"/a/[]\t/r/RelatedTo\t/c/en/{head}\t/c/en/{tail}\t{{}}\n")
        print(build_graph([f"a {word}" for word in words], file, min_count=1))
    print(f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")


if __name__ == "__main__":
    {"transe": transe, "memory": memory}[sys.argv[1]](*sys.argv[2:])
