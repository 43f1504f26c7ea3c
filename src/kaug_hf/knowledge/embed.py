"""Embedding many texts or photos, with progress, and resuming after a kill."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import normalize
from tqdm.auto import tqdm

from kaug_hf import distributed, int8
from kaug_hf.data.digests import content_digest, settings_digest
from kaug_hf.knowledge.encoders import TEXT_TOWERS, backend_of
from kaug_hf.knowledge.encoders.base import TextTower
from kaug_hf.knowledge.retriever import Retriever
from kaug_hf.runtime import best_device, best_dtype

logger = logging.getLogger(__name__)

_TEXTS_PER_SHARD = 512
_PHOTOS_PER_SHARD = 32

Shard = dict[str, torch.Tensor]


class Embedder:
    """Loads each tower when first needed, and keeps finished shards in `work_dir`."""

    def __init__(self, encoder: str, work_dir: Path | None = None) -> None:
        self.encoder = encoder
        self.work_dir = work_dir
        self.device = best_device()
        self.dtype = best_dtype(self.device)

    @cached_property
    def _text_tower(self) -> TextTower:
        return int8.allowed(TEXT_TOWERS[backend_of(self.encoder)](self.encoder, self.dtype).to(self.device))

    @cached_property
    def _retriever(self) -> Retriever:
        return Retriever.fastest(self.encoder)

    def texts(self, texts: Sequence[str]) -> torch.Tensor:
        """Unit embeddings, [texts, dim], in half precision."""
        done = self._run(texts, _TEXTS_PER_SHARD, "texts", str, self._embed_texts)
        if truncated := int(done["truncated"].sum()):
            logger.warning(
                "%d of %d texts truncated to the encoder's length; each is found by its start and kept whole",
                truncated,
                len(texts),
            )
        return done["embeddings"]

    def photos(self, photos: Sequence[Path]) -> torch.Tensor:
        """Unit embeddings of every region, the whole photo first: [photos, regions, dim]."""
        return self._run(photos, _PHOTOS_PER_SHARD, "photos", content_digest, self._embed_photos)[
            "embeddings"
        ]

    @torch.no_grad()
    def _embed_texts(self, texts: list[str]) -> Shard:
        step = 32 if self.device.type == "cpu" else len(texts)
        with int8.products(self._text_tower):
            parts = [self._text_tower(texts[i : i + step]) for i in range(0, len(texts), step)]
        return {
            "embeddings": normalize(torch.cat(parts).float(), dim=-1).half().cpu(),
            "truncated": torch.arange(len(texts)) < self._text_tower.count_truncated(texts),
        }

    def _embed_photos(self, photos: list[Path]) -> Shard:
        return {"embeddings": self._retriever(self._retriever.pixels(photos)).queries.half().cpu()}

    def _run(
        self,
        items: Sequence[Any],
        step: int,
        unit: str,
        identify: Callable[[Any], str | None],
        embed: Callable[[list[Any]], Shard],
    ) -> Shard:
        def shard(start: int) -> Shard:
            some = list(items[start : start + step])
            return self._shard(some, [unit, *map(identify, some)], embed)

        starts = range(0, len(items), step)
        if self.work_dir is not None and distributed.world_size() > 1:
            for start in tqdm(distributed.share(starts), desc=f"Embedding a share of the {unit}", delay=1):
                shard(start)
            distributed.wait()
        whole: Shard = {}
        with tqdm(total=len(items), desc=f"Embedding {unit}", unit=f" {unit}", delay=1) as progress:
            for start in starts:
                for name, part in shard(start).items():
                    if name not in whole:
                        whole[name] = part.new_empty(len(items), *part.shape[1:])
                    whole[name][start : start + step] = part
                progress.update(min(step, len(items) - start))
        return whole

    def _shard(self, items: list[Any], identity: list[Any], embed: Callable[[list[Any]], Shard]) -> Shard:
        if self.work_dir is None:
            return embed(items)
        # Named by content, so an edited source never meets a stale shard.
        file = self.work_dir / f"{settings_digest([self.encoder, identity])}.safetensors"
        if not file.exists():
            self.work_dir.mkdir(parents=True, exist_ok=True)
            save_file(embed(items), file.with_suffix(".tmp"))
            file.with_suffix(".tmp").replace(file)
        return load_file(file)
