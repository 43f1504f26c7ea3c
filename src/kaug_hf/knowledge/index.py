"""Approximate search in large stores, with FAISS."""

import math
from pathlib import Path
from typing import Any, Self

import torch

from kaug_hf.errors import require

MIN_KEYS = 100_000


class ApproximateIndex:
    def __init__(self, index: Any) -> None:
        self.index = index

    def __len__(self) -> int:
        return self.index.ntotal

    @classmethod
    def build(cls, keys: torch.Tensor) -> Self:
        faiss = require("faiss", "faiss-cpu")
        lists = round(math.sqrt(len(keys)))
        index = cls(faiss.index_factory(keys.shape[1], f"IVF{lists},SQ8", faiss.METRIC_INNER_PRODUCT))
        index.index.train(keys[:: max(1, lists // 40)].float().numpy())
        index.index.nprobe = max(1, lists // 10)
        index.add(keys)
        return index

    def add(self, keys: torch.Tensor) -> None:
        for chunk in keys.split(65536):
            self.index.add(chunk.float().numpy())

    def candidates(self, queries: torch.Tensor, k: int) -> torch.Tensor:
        return torch.from_numpy(self.index.search(queries.cpu().numpy(), 2 * k)[1])

    def save(self, path: Path) -> None:
        require("faiss", "faiss-cpu").write_index(self.index, str(path))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(require("faiss", "faiss-cpu").read_index(str(path)))
