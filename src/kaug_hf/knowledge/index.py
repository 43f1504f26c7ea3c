"""Approximate search in large stores, with FAISS. docs/large-stores.md gives the measurements."""

import math
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import torch
from tqdm.auto import tqdm

from kaug_hf.errors import require

# From here on the index is several times faster than exact search, which is worth a few misses.
MIN_KEYS = 100_000

_CODE_BITS = 4  # per pair of dimensions; the CPU scans codes of this size in its registers
_SAMPLES_PER_LIST = 40
_CODEBOOK_SAMPLES = 4096
_KEYS_AT_ONCE = 8192
# Image queries lie far from all text keys, so their best keys are spread over many lists. Each query
# scans about this many codes, which is all of them in a smaller store, and never under this share.
_SCANNED_KEYS = 200_000
_MIN_SCANNED_SHARE = 0.1
_GPU_LIMIT = 2048  # the most results, and the most probes, that FAISS allows on a GPU


class ApproximateIndex:
    """Proposes the keys that may have the largest inner product with a query.

    Keys are clustered into lists, and each is kept as a short code of its offset from its list's
    centre. The caller rescores the candidates exactly.

    Args:
        index: A trained FAISS `IndexIVFPQ`, the one format that both CPUs and GPUs can load.
    """

    def __init__(self, index: Any) -> None:
        self._index = index
        self._searchers: dict[int | None, Any] = {}

    def __len__(self) -> int:
        return self._index.ntotal

    def __reduce__(self) -> tuple[type[Self], tuple[Any]]:
        return type(self), (self._index,)

    @classmethod
    def build(cls, keys: torch.Tensor) -> Self:
        """Index keys [n, dim], a chunk at a time. The same keys give the same index."""
        faiss = _faiss()
        count, dim = keys.shape
        lists = 2 * math.isqrt(count)
        with tqdm(total=count, desc="Indexing", unit=" keys", unit_scale=True, delay=1) as progress:
            order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
            sample = keys[order[: lists * _SAMPLES_PER_LIST]].float().numpy()
            # Keys join the nearest centre; with inner products they would all join the longest.
            clusters = faiss.Kmeans(dim, lists, niter=10, seed=0, min_points_per_centroid=1)
            clusters.train(sample)
            centres = faiss.IndexFlatIP(dim)
            centres.add(clusters.centroids)
            codes = dim if dim % 2 else dim // 2
            index = faiss.IndexIVFPQ(centres, dim, lists, codes, _CODE_BITS, faiss.METRIC_INNER_PRODUCT)
            sample = sample[:_CODEBOOK_SAMPLES].copy()
            index.pq.train(sample - clusters.centroids[clusters.assign(sample)[1]])
            index.is_trained = True
            add = require("faiss.contrib.ivf_tools", "faiss-cpu").add_preassigned
            for chunk in keys.split(_KEYS_AT_ONCE):
                vectors = chunk.float().numpy()
                add(index, vectors, clusters.assign(vectors)[1])
                progress.update(len(chunk))
        share = max(_SCANNED_KEYS / count, _MIN_SCANNED_SHARE)
        index.nprobe = min(math.ceil(share * lists), lists, _GPU_LIMIT)
        return cls(index)

    def candidates(self, queries: torch.Tensor, k: int) -> torch.Tensor:
        """Key rows [queries, at least k] on the CPU that should hold each query's best k; -1 pads them."""
        wanted = 4 * k + 64
        on_gpu = queries.is_cuda and wanted <= _GPU_LIMIT and _faiss().get_num_gpus() > 0
        searcher = self._searcher(queries.device.index if on_gpu else None)
        return torch.from_numpy(searcher.search(queries.detach().float().cpu().numpy(), wanted)[1])

    def _searcher(self, gpu: int | None) -> Any:
        """A copy of the index, laid out for that GPU or for the CPU."""
        if gpu not in self._searchers:
            faiss = _faiss()
            if gpu is None:
                searcher = faiss.IndexIVFPQFastScan(self._index)
            else:
                config = faiss.GpuIndexIVFPQConfig()
                config.device = gpu
                config.interleavedLayout = True  # the only GPU layout for codes under 8 bits
                searcher = faiss.GpuIndexIVFPQ(faiss.StandardGpuResources(), self._index, config)
            searcher.nprobe = self._index.nprobe
            self._searchers[gpu] = searcher
        return self._searchers[gpu]

    def save(self, path: Path) -> None:
        _faiss().write_index(self._index, str(path))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(_faiss().read_index(str(path)))


def _faiss() -> ModuleType:
    return require("faiss", "faiss-cpu")
