"""Which of a benchmark's items a run answers, and where their photos are."""

import logging
from dataclasses import replace
from pathlib import Path

from kaug_hf.data.folders import walk_images
from kaug_hf.errors import InputError
from kaug_hf.evaluation.benchmark import Benchmark, Item, photo_in

logger = logging.getLogger(__name__)


def with_photos_in(folder: Path, items: list[Item]) -> list[Item]:
    """By path within the folder, or else by a file name that only one photo there has."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; give --images the folder that holds the photos")
    named: dict[str, Path | None] = {}
    for path in walk_images(folder):
        named[path.name] = None if path.name in named else path

    def find(item: Item) -> Path | None:
        places = (photo_in(folder / inner, item.image)[1] for inner in (*item.groups, ""))
        return next(filter(None, places), named.get(Path(item.image).name))

    return [replace(item, photo=find(item)) for item in items]


def due_items(benchmark: Benchmark, items: list[Item], needs_photos: bool, limit: int | None) -> list[Item]:
    """Those of the first `limit` photos that can be answered."""
    if needs_photos and (missing := [item for item in items if not item.photo]):
        if len(missing) == len(items):
            raise InputError(f"found no photo, such as {missing[0].image}; give their folder with --images")
        logger.warning("%d of %d items have no photo, such as %s", len(missing), len(items), missing[0].image)
        items = [item for item in items if item.photo]
    first = set(list(dict.fromkeys(map(benchmark.resampled, items)))[:limit])
    return [item for item in items if benchmark.resampled(item) in first]
