"""Precomputed views, in the HDF5 layouts of the HAAV and Xmodal-Ctx authors."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

from kaug_hf.errors import InputError, require

MAX_OBJECTS = 50
# Each view's dataset inside an image's group. Xmodal-Ctx's image vector is the image's item itself.
_PLACES = {
    "obj_features": "objects",
    "grid_features": "grid",
    "pooled_features": "image",
    "whole/features": "text_whole",
    "five/features": "text_five",
    "nine/features": "text_nine",
}


class FeatureFiles:
    """The views in `oscar.hdf5`, `vinvl.hdf5`, `vis_ctx.hdf5` and `txt_ctx.hdf5`, known by their content."""

    def __init__(self, paths: Iterable[str | Path]) -> None:
        self.paths = [Path(path).resolve() for path in paths]
        self._places: dict[str, tuple[Any, str]] = {}
        self._owners: dict[str, str] = {}
        for path in self.paths:
            try:
                file = require("h5py", "hdf5").File(path, "r")
            except OSError as error:
                raise InputError(f"{path} is missing or not an HDF5 file; check the path") from error
            item: Any = next(iter(file.values()), {})
            is_vector = len(getattr(item, "shape", ())) == 1
            found = (
                {"image": ""} if is_vector else {view: f"/{at}" for at, view in _PLACES.items() if at in item}
            )
            if not found:
                raise InputError(f"{path} holds no known features; give one with, say, IMAGE_ID/obj_features")
            for view, place in found.items():
                if view in self._places:
                    raise InputError(f"two files hold the view {view}; leave out {path.name} or the other")
                self._places[view] = file, place

    def __reduce__(self) -> tuple[type, tuple[list[Path]]]:
        return type(self), (self.paths,)  # a data loader's worker opens its own

    @property
    def views(self) -> set[str]:
        return set(self._places)

    def check_used(self, views: Collection[str]) -> None:
        """Refuse a file that holds none of the views that a model takes from files."""
        used = {file.filename for view, (file, _) in self._places.items() if view in views}
        if unused := [path for path in self.paths if str(path) not in used]:
            raise InputError(
                f"the model takes no view from {unused[0].name}; "
                f"leave it out, since it needs {', '.join(views) or 'only photos'}, or choose other views"
            )

    def read(self, image_id: str, views: Mapping[str, Mapping[str, int]]) -> dict[str, torch.Tensor]:
        """One image's share of a config's `views`, in shapes that stack into a batch."""
        features = {}
        for view in self.views & set(views):
            file, place = self._places[view]
            key = _key(file, image_id)
            if self._owners.setdefault(key, image_id) != image_id:
                raise InputError(f"{self._owners[key]} and {image_id} share the features {key}; rename one")
            vectors = torch.as_tensor(file[key + place][()]).float()
            if view == "objects":
                count = views[view].get("count", MAX_OBJECTS)
                vectors = torch.nn.functional.pad(vectors[:count], (0, 0, 0, max(0, count - len(vectors))))
            elif view.startswith("text_"):
                vectors = vectors.reshape(-1, *vectors.shape[-2:])[:, : views[view].get("k")]
            features[view] = vectors
        return features


def _key(file: Any, image_id: str) -> str:
    """An image's item goes by its file name, its stem, or its COCO id."""
    path = Path(image_id)
    coco = re.fullmatch(r"(?:COCO_\w+_)?0*(\d+)", path.stem)
    for key in (path.name, path.stem, *(coco.groups() if coco else ())):
        if key in file:
            return key
    raise InputError(f"{file.filename} has no features for {image_id}; give the files made for this dataset")
