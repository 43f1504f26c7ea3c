"""Training examples. One example is a photo with all its captions, so a batch encodes each photo once."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset, default_collate

from kaug_hf.data.feature_files import FeatureFiles
from kaug_hf.data.folders import find_images
from kaug_hf.errors import InputError
from kaug_hf.knowledge.entry import Entry
from kaug_hf.modeling.captioner.features import Features
from kaug_hf.modeling.layers.positions import IGNORE
from kaug_hf.processors.captioner import CaptionerProcessor
from kaug_hf.training.cache import file_digest, split_digests
from kaug_hf.training.consensus import consensus_weights
from kaug_hf.training.features import FeatureCache, read_ids, read_visual

_SAMPLE_SIZE = 512


class CachedCaptions(Dataset):
    """A split from `load_captions`, with features in place of its photos, less any unreadable ones.

    `extra` adds precomputed views. If `unlabelled` is set, each example brings one of its photos,
    a different one in each `epoch`.
    """

    def __init__(
        self,
        split: Any,
        cache: FeatureCache,
        digests: Sequence[str] | None = None,
        extra: FeatureFiles | None = None,
    ) -> None:
        files = cache.encode(split, digests or split_digests(split))
        if not files:
            raise InputError(
                f"none of the {len(split)} photos in the {split.split} split can be read; replace them"
            )
        self.rows = split.select_columns(["image_id", "captions"]).select(list(files), keep_in_memory=True)
        self.files = list(files.values())
        self.processor: Any = cache.processor
        # A model that trains on pixels reads each photo anew: cached, they would outweigh the photos.
        self.photos = (
            split.select(list(files), keep_in_memory=True)
            if getattr(self.processor, "patch_pixels", None)
            else None
        )
        self.retrieved: list[Path] = []
        self.weights: list[np.ndarray] = []
        self.extra, self.views = extra, cache.model.config.external_views
        self.unlabelled: CachedCaptions | None = None
        self.epoch = 0

    def retrieve(self, cache: FeatureCache, dataset_ids: Collection[str] = ()) -> None:
        """Add the text views, once the model has its store.

        An earlier run may have stored a photo's captions under another id, so any image that is not in
        `dataset_ids` and shares a caption with a photo counts as that photo.
        """
        if (store := cache.model.knowledge) is None:
            return
        earlier = defaultdict(list)
        for image in sorted(store.source_images.keys() - set(dataset_ids)):
            for row in store.source_images[image]:
                earlier[store.texts[row]].append(image)
        names = [
            [
                row["image_id"],
                *(name for text in row["captions"] for name in earlier.get(Entry(text).text, ())),
            ]
            for row in self.rows
        ]
        self.retrieved = cache.search(self.files, names)

    def weigh_by_consensus(self, power: float) -> None:
        self.weights = list(consensus_weights(self.rows["captions"], power)) if power else []

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> dict[str, Any]:
        features = read_visual(self.files[index]) | read_ids(self.retrieved, index)
        example = {**self.rows[index], "features": features}
        if self.photos is not None:
            patches = self.processor.patches([self.processor.open_image(self.photos[index]["image"])])
            features |= {name: batch[0] for name, batch in patches.items()}
        if self.extra:
            features |= self.extra.read(example["image_id"], self.views)
        if self.weights:
            example["weights"] = self.weights[index]
        if self.unlabelled:
            example["unlabelled"] = self.unlabelled[(self.epoch * len(self) + index) % len(self.unlabelled)]
        return example

    def sample(self) -> Features:
        """The features of some hundreds of evenly spaced photos."""
        rows = torch.linspace(0, len(self) - 1, min(len(self), _SAMPLE_SIZE)).round().long()
        return default_collate([self[row]["features"] for row in rows.tolist()])


@dataclass
class CaptionCollator:
    """Batches examples that have `image_id`, `captions`, and either `features` or an `image`.

    `weights`, one for each caption, are optional.
    """

    processor: CaptionerProcessor
    keep_references: bool = False

    def __call__(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        if not {"image_id", "captions"} <= set(examples[0]):
            raise InputError("examples need `image_id` and `captions`; set remove_unused_columns=False")
        unlabelled = [example["unlabelled"] for example in examples if "unlabelled" in example]
        batch: dict[str, Any] = {"image_ids": [one["image_id"] for one in examples + unlabelled]}
        if unlabelled:
            batch["unlabelled"] = len(unlabelled)
        if self.keep_references:
            batch["references"] = [example["captions"] for example in examples]
        if "features" in examples[0]:
            images, batch["features"] = (
                None,
                default_collate([one["features"] for one in examples + unlabelled]),
            )
        else:
            images = [example["image"] for example in examples]
        batch |= self.processor(images, captions=[example["captions"] for example in examples])
        # On a CPU, kernels are compiled and kept for every distinct shape, which can take gigabytes.
        batch["labels"] = F.pad(batch["labels"], (0, -batch["labels"].shape[1] % 8), value=IGNORE)
        if "weights" in examples[0]:
            ends = (batch["labels"] == self.processor.tokenizer.eos_token_id).long()
            weights = pad_sequence([torch.as_tensor(example["weights"]) for example in examples], True)
            caption_index = (ends.cumsum(1) - ends).clamp(max=weights.shape[1] - 1)
            batch["label_weights"] = weights.gather(1, caption_index)
        return batch


def unlabelled_split(photos: str | Path, labelled_digests: Collection[str]) -> tuple[Any, list[str]]:
    """A folder's photos as a split with no captions, and their digests, less those of the dataset itself."""
    import datasets

    digests = {str(path): file_digest(path) for path in find_images(photos)}
    paths = [path for path, digest in digests.items() if digest not in labelled_digests]
    if not paths:
        raise InputError(f"every photo in {photos} is in the dataset already; give --unlabelled other photos")
    rows = [
        {"image_id": f"unlabelled:{digests[path]}", "image": {"path": path}, "captions": []} for path in paths
    ]
    return datasets.Dataset.from_list(rows, split="unlabelled"), [digests[path] for path in paths]
