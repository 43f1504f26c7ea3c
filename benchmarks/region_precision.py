"""How well each retrieval mode tells which objects lie in which of the nine regions.

    python benchmarks/region_precision.py COCO_FOLDER

The folder holds COCO's `instances.json` and `images/`. A class is in a region when half of its box is, or
its box covers 30% of the region. Scores are plain cosines with "a photo of a CLASS.".
"""

import json
import time
from pathlib import Path

import torch
import typer
from torch import Tensor

from kaug_hf.knowledge.embed import Embedder
from kaug_hf.knowledge.encoders import DEFAULT_ENCODER
from kaug_hf.knowledge.regions import REGION_SETS
from kaug_hf.knowledge.retriever import MODES, Retriever

NINE = torch.tensor([region.box for region in REGION_SETS["nine"]])
MIN_REGIONS = 5  # that hold a class


def read_labels(coco: dict) -> tuple[Tensor, Tensor]:
    """Whether each class is in each region, (photos, 9, classes), and in each photo."""
    rows = {image["id"]: row for row, image in enumerate(coco["images"])}
    columns = {category["id"]: column for column, category in enumerate(coco["categories"])}
    in_region = torch.zeros(len(rows), len(NINE), len(columns), dtype=torch.bool)
    in_photo = torch.zeros(len(rows), len(columns), dtype=torch.bool)
    for annotation in coco["annotations"]:
        row, column = rows[annotation["image_id"]], columns[annotation["category_id"]]
        image = coco["images"][row]
        corner, size = torch.tensor(annotation["bbox"]).view(2, 2) / torch.tensor(
            [image["width"], image["height"]]
        )
        overlap = (NINE[:, 2:].minimum(corner + size) - NINE[:, :2].maximum(corner)).clamp(min=0).prod(1)
        covered = overlap / (NINE[:, 2:] - NINE[:, :2]).prod(1)
        in_region[row, :, column] |= (overlap >= size.prod() / 2) | (covered >= 0.3)
        in_photo[row, column] = True
    return in_region, in_photo


def mean_average_precision(scores: Tensor, labels: Tensor) -> float:
    """Both are (..., classes)."""
    hits = labels.flatten(0, -2).gather(0, scores.flatten(0, -2).argsort(0, descending=True)).float()
    precision = hits.cumsum(0) / torch.arange(1, len(hits) + 1)[:, None]
    return 100 * float(((precision * hits).sum(0) / hits.sum(0)).nanmean())


def main(folder: Path, mode: list[str] = MODES) -> None:
    coco = json.loads((folder / "instances.json").read_text(encoding="utf-8"))
    in_region, in_photo = read_labels(coco)
    common = in_region.sum((0, 1)) >= MIN_REGIONS
    names = [f"a photo of a {category['name']}." for category in coco["categories"]]
    keys = Embedder(DEFAULT_ENCODER).texts(names).float()[common]
    photos = [folder / "images" / image["file_name"] for image in coco["images"]]
    print(f"{len(photos)} photos, {len(keys)} classes\n| Mode | Per region | Per photo | Photos/s |")
    for name in mode:
        retriever, start = Retriever.fastest(mode=name), time.perf_counter()
        batches = (retriever.pixels(photos[first : first + 16]) for first in range(0, len(photos), 16))
        scores = torch.cat([retriever(pixels).queries.cpu() for pixels in batches]) @ keys.T
        rate = len(photos) / (time.perf_counter() - start)
        by_region = mean_average_precision(scores[:, -len(NINE) :], in_region[..., common])
        by_photo = mean_average_precision(scores.amax(1), in_photo[:, common])
        print(f"| `{name}` | {by_region:.1f} | {by_photo:.1f} | {rate:.1f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
