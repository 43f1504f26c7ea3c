"""From pixels to views: the frozen half of a captioner, whose results training caches."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from kaug_hf.data.feature_files import MAX_OBJECTS
from kaug_hf.errors import InputError
from kaug_hf.knowledge.regions import REGION_SETS
from kaug_hf.knowledge.retriever import Retriever
from kaug_hf.knowledge.store import KnowledgeStore
from kaug_hf.modeling.captioner.config import (
    IMAGE_VIEW,
    OBJECTS_VIEW,
    TEXT_PREFIX,
    CaptionerConfig,
    is_retrieved,
)
from kaug_hf.modeling.captioner.detector import Detector

OBJECT_CLASSES = "object_classes"

Features = dict[str, Tensor]


def visual_views(config: CaptionerConfig, retriever: Retriever, pixel_values: Tensor) -> Features:
    """`regions`, which are also the queries, and `grid` if the model reads it."""
    queries, patches = retriever(pixel_values)
    features = {"regions": queries}
    if "grid" in config.views:
        side = math.isqrt(patches.shape[1])
        cells = patches.unflatten(1, (side, side)).permute(0, 3, 1, 2).float()
        features["grid"] = F.adaptive_avg_pool2d(cells, config.views["grid"].get("side", side)).flatten(2).mT
    return features


def detected_view(
    config: CaptionerConfig, detector: Detector | None, pixel_values: Tensor | None
) -> Features:
    if detector is None or pixel_values is None or OBJECTS_VIEW not in config.views:
        return {}
    objects, classes = detector(pixel_values, config.views[OBJECTS_VIEW].get("count", MAX_OBJECTS))
    return {OBJECTS_VIEW: objects, **({OBJECT_CLASSES: classes} if config.reads_object_classes else {})}


def retrieved_ids(
    config: CaptionerConfig,
    store: KnowledgeStore,
    regions: Tensor,
    image_ids: Sequence[str | Sequence[str]] | None,
) -> Features:
    """`<view>_ids` (images, crops, k) for each text view, without the entries that describe `image_ids`."""
    features = {}
    start = 0
    for name in config.retriever_config.regions:
        crops = regions[:, start : (start := start + len(REGION_SETS[name]))]
        if view := config.views.get(TEXT_PREFIX + name):
            features[f"{TEXT_PREFIX}{name}_ids"] = store.search(crops, view["k"], image_ids).ids
    return features


def complete(
    config: CaptionerConfig, store: KnowledgeStore | None, features: Mapping[str, Tensor], like: Tensor
) -> Features:
    """Check the views, look up row ids, and give each view a mask and the device and dtype of `like`."""
    views: Features = {}
    for name, size in config.view_sizes.items():
        if f"{name}_ids" in features and store is not None:
            views[f"{name}_ids"] = features[f"{name}_ids"].to(like.device, torch.long)
        if name in features:
            vectors = features[name].to(like)
        elif name == IMAGE_VIEW and "regions" in features:
            vectors = features["regions"][:, 0].to(like)
        elif f"{name}_ids" in views and store is not None:
            vectors = store.features(views[f"{name}_ids"]).to(like)
        elif is_retrieved(name) and config.retriever_config is not None and store is None:
            continue  # knowledge is off
        else:
            raise InputError(f"the view {name} is missing; pass `features` with {', '.join(config.views)}")
        axes = ["images", *(["crops", "rank"] if is_retrieved(name) else ["tokens"] * (name != IMAGE_VIEW))]
        if vectors.ndim != len(axes) + 1 or vectors.shape[-1] != size:
            raise InputError(
                f"the view {name} has shape {tuple(vectors.shape)}; give ({', '.join(axes)}, {size})"
            )
        mask = features.get(f"{name}_mask")
        # Without a mask, all-zero vectors are padding, as in the authors' files.
        mask = vectors.abs().amax(-1) != 0 if mask is None else mask.to(like.device, torch.bool)
        if mask.shape != vectors.shape[:-1]:
            raise InputError(f"{name}_mask has shape {tuple(mask.shape)}; give {tuple(vectors.shape[:-1])}")
        views |= {name: vectors, f"{name}_mask": mask}
    if not views:
        raise InputError("this model reads only retrieved text; give it a store with `set_knowledge`")
    if len({len(view) for view in views.values()}) > 1:
        raise InputError("the views hold different numbers of images; give each one row per image")
    return views
