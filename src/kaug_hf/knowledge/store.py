"""The knowledge store: entries, their keys, and search."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import pyarrow as pa
import torch

from kaug_hf.errors import InputError
from kaug_hf.hub.push import Pushable
from kaug_hf.knowledge import store_files
from kaug_hf.knowledge.calibration import Calibration
from kaug_hf.knowledge.entry import Entry
from kaug_hf.knowledge.index import ApproximateIndex
from kaug_hf.knowledge.mentions import Mentions
from kaug_hf.knowledge.search import best, exact_search, rescore

BUNDLED = "bundled"
BUNDLED_FOLDER = Path(__file__).parent / "bundled" / "store"


class Hits(NamedTuple):
    """Search results, best first. Where too few entries were left, the id is -1 and the score -inf."""

    scores: torch.Tensor
    ids: torch.Tensor


class Photos(NamedTuple):
    """Embeddings of example photos, and the id of the entry that each one finds."""

    keys: torch.Tensor
    ids: torch.Tensor


class KnowledgeStore(Pushable):
    """Texts that an image can retrieve. Make one with `build_store`; a store never changes.

    Args:
        table: One row per entry, with the columns of `store_files.SCHEMA`.
        keys: The entries' unit text embeddings, [entries, dim], centred if there is a calibration.
        encoder: The name of the dual encoder that made them.
        photos: An entry that has photos is found by them, not by its text.
        calibration: Without one, scores are plain cosines, as in the papers.
        index: Proposes candidates in a large store.
    """

    def __init__(
        self,
        table: pa.Table,
        keys: torch.Tensor,
        encoder: str,
        photos: Photos | None = None,
        calibration: Calibration | None = None,
        index: ApproximateIndex | None = None,
    ) -> None:
        if not len(table):
            raise InputError("the store is empty; build it from a source with at least one entry")
        self.table = table
        self.keys = keys.half()
        self.encoder = encoder
        self.photos = photos
        self.calibration = calibration
        self.index = index
        self._device_keys = self.keys

    def __len__(self) -> int:
        return len(self.table)

    def __repr__(self) -> str:
        return f"KnowledgeStore({len(self):,} entries, encoder={self.encoder!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def entries(self, ids: Iterable[int]) -> list[Entry]:
        rows = self.table.take(pa.array([int(i) for i in ids], pa.int64())).to_pylist()
        return [Entry(row["text"], row["type"], tuple(row["aliases"])) for row in rows]

    @cached_property
    def texts(self) -> list[str]:
        return self.table["text"].to_pylist()

    @cached_property
    def source_images(self) -> dict[str, list[int]]:
        """For each image whose captions the store holds, the ids of those entries."""
        ids = defaultdict(list)
        for row, images in enumerate(self.table["source_images"].to_pylist()):
            for image in images:
                ids[image].append(row)
        return dict(ids)

    @cached_property
    def photo_ids(self) -> frozenset[int]:
        """The ids of the entries that example photos find."""
        return frozenset(self.photos.ids.tolist() if self.photos else ())

    @cached_property
    def mentions(self) -> Mentions:
        return Mentions(self.table)

    def features(self, ids: torch.Tensor) -> torch.Tensor:
        """The entries' half-precision text embeddings, [*ids.shape, dim]; zeros where an id is -1."""
        return self._keys_on(ids.device)[ids] * (ids >= 0)[..., None]

    def centred_like(self, other: Calibration | None) -> Self:
        """The same entries, with their text embeddings centred as another store's are."""
        own = self.calibration
        means = [one.text_mean if one else torch.zeros(self.keys.shape[1]) for one in (own, other)]
        if (known := own or other) is None or torch.equal(*means):
            return self
        calibration = Calibration(known.image_means, means[1])
        keys = calibration.centre_texts_(own.restore_texts_(self.keys.clone()) if own else self.keys.clone())
        index = ApproximateIndex.build(keys) if self.index else None
        return type(self)(self.table, keys, self.encoder, self.photos, calibration, index)

    def check_encoder(self, encoder: str) -> None:
        if encoder != self.encoder:
            raise InputError(
                f"the store was built with {self.encoder} but {encoder} is in use; "
                f"rebuild the store with --encoder {encoder}"
            )

    def search(
        self,
        queries: torch.Tensor,
        k: int,
        exclude_images: Sequence[str | Sequence[str] | None] | None = None,
        exact: bool = False,
    ) -> Hits:
        """The best min(k, len(self)) entries for each query.

        Args:
            queries: Unit image embeddings, [images, ..., dim].
            exclude_images: For each image, its id or ids; entries that describe it are not returned.
            exact: Do not use the approximate index.
        """
        if k < 1:
            raise InputError(f"cannot retrieve {k} entries; ask for at least 1")
        k = min(k, len(self))
        names = [[image] if isinstance(image, str) else image or () for image in exclude_images or ()]
        banned = [[row for name in own for row in self.source_images.get(name, ())] for own in names]
        most_banned = max(map(len, banned), default=0)
        with torch.autocast(queries.device.type, enabled=False):
            scores, ids = self._candidates(self._prepare(queries), k + most_banned, exact)
        scores, ids = (found.reshape(*queries.shape[:-1], -1) for found in (scores, ids))
        for image, rows in enumerate(banned):
            scores[image].masked_fill_(torch.isin(ids[image], ids.new_tensor(rows)), -torch.inf)
        scores, ids = best(scores, ids, k)
        return Hits(scores, ids.masked_fill(scores.isneginf(), -1))

    def score(self, queries: torch.Tensor, ids: Sequence[int]) -> torch.Tensor:
        """The scores that `search` would give these entries: [..., len(ids)]."""
        rows = torch.tensor(ids, dtype=torch.long, device=queries.device)
        with torch.autocast(queries.device.type, enabled=False):
            flat = self._prepare(queries)
            scores = flat @ self.keys[rows.cpu()].to(flat).T
            photo_scores, photo_ids = self._photo_scores(flat)
        asked, taught = (rows[:, None] == photo_ids).nonzero(as_tuple=True)
        scores[:, asked] = photo_scores[:, taught]
        return scores.reshape(*queries.shape[:-1], len(rows))

    def _prepare(self, queries: torch.Tensor) -> torch.Tensor:
        if queries.shape[-1] != self.keys.shape[1]:
            raise InputError(
                f"queries have {queries.shape[-1]} dimensions and the store's keys {self.keys.shape[1]}; "
                f"encode them with {self.encoder}"
            )
        if not queries.isfinite().all():
            raise InputError("a query holds NaN or infinity; check the image's pixels and the model's dtype")
        flat = queries.reshape(-1, queries.shape[-1]).float()
        return self.calibration.centre_images(flat) if self.calibration else flat

    def _keys_on(self, device: torch.device) -> torch.Tensor:
        if device.type == "cpu":
            return self.keys
        if self._device_keys.device != device:
            self._device_keys = self.keys.to(device)
        return self._device_keys

    def _photo_scores(self, queries: torch.Tensor) -> Hits:
        if self.photos is None or self.calibration is None:
            return Hits(queries.new_empty(len(queries), 0), queries.new_empty(0, dtype=torch.long))
        ids, owners = self.photos.ids.to(queries.device).unique(return_inverse=True)
        return Hits(self.calibration.photo_scores(queries, self.photos.keys.to(queries), owners), ids)

    def _candidates(self, queries: torch.Tensor, k: int, exact: bool) -> Hits:
        photo_scores, photo_ids = self._photo_scores(queries)
        k += len(photo_ids)  # their text keys are struck out below
        keys = self._keys_on(queries.device)
        if exact or self.index is None:
            scores, ids = exact_search(queries, keys, k)
        else:
            ids = self.index.candidates(queries, k).to(queries.device)
            scores, ids = best(rescore(queries, keys, ids), ids, k)
            short = (ids < 0).any(dim=1)
            if short.any():
                scores[short], ids[short] = exact_search(queries[short], keys, k)
        scores = scores.masked_fill(torch.isin(ids, photo_ids), -torch.inf)
        return Hits(
            torch.cat([scores, photo_scores], dim=1), torch.cat([ids, photo_ids.expand(len(ids), -1)], dim=1)
        )

    def save_pretrained(self, folder: str | Path) -> None:
        tensors = {"keys": self.keys}
        if self.photos is not None:
            tensors |= {"photo_keys": self.photos.keys.half(), "photo_ids": self.photos.ids}
        if self.calibration is not None:
            tensors |= vars(self.calibration)
        store_files.write(Path(folder), store_files.Contents(self.encoder, self.table, tensors, self.index))

    @classmethod
    def from_pretrained(cls, source: str | Path, **options: Any) -> Self:
        """Open a store's folder, its Hub id, or `"bundled"`. `options` are those of a Hub download."""
        encoder, table, tensors, index = store_files.read(
            BUNDLED_FOLDER if source == BUNDLED else source, **options
        )
        photos = Photos(tensors["photo_keys"], tensors["photo_ids"]) if "photo_keys" in tensors else None
        calibration = (
            Calibration(tensors["image_means"], tensors["text_mean"]) if "text_mean" in tensors else None
        )
        return cls(table, tensors["keys"], encoder, photos, calibration, index)
