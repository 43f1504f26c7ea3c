"""A captioner's cached views and retrieved row ids."""

import copy
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from tqdm.auto import tqdm

from kaug_hf import distributed, int8
from kaug_hf.errors import InputError
from kaug_hf.knowledge.retriever import Retriever
from kaug_hf.knowledge.store import KnowledgeStore
from kaug_hf.modeling.captioner.config import OBJECTS_VIEW, is_retrieved
from kaug_hf.modeling.captioner.features import (
    OBJECT_CLASSES,
    Features,
    detected_view,
    retrieved_ids,
    visual_views,
)
from kaug_hf.modeling.captioner.model import CaptionerModel
from kaug_hf.processors.captioner import CaptionerProcessor
from kaug_hf.runtime import best_device, best_dtype, has_int8
from kaug_hf.training.cache import (
    encode_photos,
    fingerprint,
    is_whole,
    write_tensors,
)

_IMAGES_PER_SEARCH = 256


class FeatureCache:
    """Visual views, one file for each photo, and retrieved row ids, one file for each run of photos."""

    def __init__(
        self,
        folder: str | Path,
        model: CaptionerModel,
        processor: CaptionerProcessor,
        device: torch.device | None = None,
    ) -> None:
        if model.retriever is None:
            raise InputError("this model has no retriever, so it cannot learn from photos")
        self.model, self.retriever, self.processor = model, model.retriever, processor
        self.device = device or best_device()
        self.dtype = best_dtype(self.device)
        settings = self.retriever.config
        shape = [settings.tower, settings.pixel_settings, settings.regions, model.config.views.get("grid")]
        shape += [settings.mode]
        weights = list(self.retriever.state_dict().values())
        if model.detector is not None:
            shape += [model.config.detector_pixels, model.config.views.get(OBJECTS_VIEW)]
            shape += [OBJECT_CLASSES] * model.config.reads_object_classes
            weights += model.detector.state_dict().values()
        self.folder = Path(folder) / fingerprint([shape, str(self.dtype), has_int8()], weights)

    def encode(self, rows: Any, digests: Sequence[str]) -> dict[int, Path]:
        """Encode the photos that are not here yet. Returns each readable row's file; the rest are logged."""
        files = encode_photos(
            self.folder,
            dict(enumerate(digests)),
            lambda row: self.processor([rows[row]["image"]]),
            self._views,
        )
        vars(self).pop("_fast_retriever", None)
        return files

    def _views(self, inputs: list[Any]) -> Features:
        pixels = {name: torch.cat([one[name] for one in inputs]) for name in inputs[0]}
        config, detector = self.model.config, self.model.detector
        views = visual_views(config, self._fast_retriever, pixels["pixel_values"])
        if detector is not None:
            views |= detected_view(config, detector.to(self.device), pixels["detector_pixel_values"])
        return {name: view.half() if view.is_floating_point() else view for name, view in views.items()}

    @cached_property
    def _fast_retriever(self) -> Retriever:
        """A copy, because casting the model's own would round the weights that it saves."""
        return int8.allowed(copy.deepcopy(self.retriever).to(self.device, self.dtype))

    def search(self, files: Sequence[Path], image_ids: Sequence[Sequence[str]]) -> list[Path]:
        """Retrieve for these photos from the model's store, leaving out each one's own captions."""
        store, config = self.model.knowledge, self.model.config
        if store is None or not any(map(is_retrieved, config.views)):
            return []
        shape = [_store_fingerprint(store), config.views]
        results = []
        starts = range(0, len(files), _IMAGES_PER_SEARCH)
        for start in tqdm(starts, desc="Retrieving", delay=1):
            some, ids = (
                files[start : start + _IMAGES_PER_SEARCH],
                image_ids[start : start + _IMAGES_PER_SEARCH],
            )
            name = fingerprint([shape, list(ids), [file.stem for file in some]])
            results.append(self.folder / "retrieved" / f"{name}.safetensors")
            if start in distributed.share(starts) and not is_whole(results[-1]):
                regions = torch.stack([read_visual(file)["regions"] for file in some]).to(self.device)
                write_tensors(retrieved_ids(config, store, regions, ids), results[-1])
        distributed.wait()
        return results


def read_visual(file: Path) -> Features:
    return {name: view.clone() for name, view in load_file(file).items()}


def read_ids(files: Sequence[Path], row: int) -> Features:
    """One photo's part of what `FeatureCache.search` returned."""
    if not files:
        return {}
    with safe_open(files[row // _IMAGES_PER_SEARCH], "pt") as tensors:
        return {name: tensors.get_slice(name)[row % _IMAGES_PER_SEARCH].clone() for name in tensors.keys()}  # noqa: SIM118


def _store_fingerprint(store: KnowledgeStore) -> str:
    calibration = vars(store.calibration).values() if store.calibration else ()
    tensors = [store.keys, *(store.photos or ()), *calibration]
    return fingerprint([store.source_images, store.index is None], tensors)
