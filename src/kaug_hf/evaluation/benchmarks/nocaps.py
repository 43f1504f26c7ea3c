"""NoCaps: captions, also scored by how far their objects are from COCO's."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from kaug_hf.data.layouts.record import posix_name
from kaug_hf.data.tables import read_json_rows
from kaug_hf.evaluation.benchmark import Item, Run
from kaug_hf.evaluation.benchmarks.captions import domain_of
from kaug_hf.evaluation.benchmarks.flickr import Flickr8k

logger = logging.getLogger(__name__)


class NoCaps(Flickr8k):
    name = "nocaps"
    hub_id = "lmms-lab-encoder/NoCaps"
    hub_split = "validation"
    size = 4500
    headline = ("cider", "in-domain/cider", "near-domain/cider", "out-domain/cider")

    def read_splits(self, source: str | Path) -> dict[str, list[Item]]:
        file = Path(source).expanduser()
        if file.is_dir():
            file = next(
                iter(sorted(file.glob("nocaps_val*.json")) or file.glob("nocaps*.json")),
                file / "nocaps*.json",
            )
        domains = {posix_name(row.get("file_name")): domain_of(row) for row in read_json_rows(file, "images")}
        items = [item for split in super().read_splits(file).values() for item in split]
        split = "validation" if items[0].truth else "test"
        return {split: [replace(item, groups=domains.get(item.image, ())) for item in items]}

    def describe(self, run: Run) -> dict[str, Any]:
        if not any(item.groups for item in run.items):
            logger.warning(
                "This copy of NoCaps names no domains; for those, give its official annotation file"
            )
        return super().describe(run)
