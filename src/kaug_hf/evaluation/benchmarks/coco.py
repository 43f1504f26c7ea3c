"""COCO captions, on Karpathy's test split."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from kaug_hf.evaluation.benchmark import Item
from kaug_hf.evaluation.benchmarks.captions import Captions
from kaug_hf.evaluation.hub_rows import HubRow


class Coco(Captions):
    name = "coco"
    hub_id = "yerevann/coco-karpathy"
    size = 5000
    prompt = "Describe the image briefly."
    new_tokens = 64

    def from_hub(self, rows: Iterable[HubRow]) -> Iterator[Item]:
        for item in super().from_hub(rows):
            number = re.search(r"(\d+)\.\w+$", item.image)
            yield replace(item, official_id=item.official_id or (str(int(number[1])) if number else ""))
