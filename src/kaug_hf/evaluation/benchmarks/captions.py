"""Any captioned dataset as a benchmark."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

from kaug_hf.data.captions import load_captions
from kaug_hf.data.layouts import is_hub_dataset, open_layout
from kaug_hf.data.layouts.record import SPLITS, captions_of, split_named
from kaug_hf.data.predictions import image_of, match_images, read_answer_rows
from kaug_hf.data.skipped import Skipped
from kaug_hf.data.tables import Row, as_id
from kaug_hf.errors import InputError
from kaug_hf.evaluation.benchmark import ALL, Benchmark, Item, Run, by_group, distinct, write_json
from kaug_hf.evaluation.hub_rows import HubRow
from kaug_hf.metrics import tokenize
from kaug_hf.metrics.captions import caption_counts, caption_scores
from kaug_hf.metrics.counts import Counts, Scores
from kaug_hf.metrics.java import JavaMetric

logger = logging.getLogger(__name__)

_TOO_LONG = 15  # words: CIDEr-D's length penalty then leaves a twentieth of the score
# Not "on" or "in": "with a hat on" and "jumps in" are whole.
_DANGLING = frozenset("a an the of with and at to for from into his their its while".split())  # noqa: SIM905


def ends_mid_phrase(caption: str) -> bool:
    """Whether an English caption stops at an article, a preposition or the like."""
    words = tokenize(caption)
    return not words or words[-1] in _DANGLING


class Captions(Benchmark):
    """A dataset in any layout, captioned as the model does by default.

    Args:
        metrics: `meteor` or `spice`, besides those that need no Java.
    """

    name = "captions"
    unit = "images"
    prompt: ClassVar[str | None] = None
    parser = "ptb"
    headline: ClassVar[tuple[str, ...]] = ("cider", "bleu4", "rouge_l")

    def __init__(self, metrics: Sequence[str] = ()) -> None:
        self.extra = list(map(JavaMetric, [metrics] if isinstance(metrics, str) else metrics))

    def read(self, source: str | Path | None, split: str | None = None) -> tuple[list[Item], str | None]:
        """One split, by default the most held-out. A missing `validation` is the one that training made."""
        if not (source := source or self.hub_id) or (self.hub_id and is_hub_dataset(source)):
            return super().read(source, split)
        splits = self.read_splits(source)
        # A test split may come without its photos, which is no reason to score the training split.
        ranks = {
            name: (name != "train", any(item.photo for item in items), SPLITS.index(name))
            for name, items in splits.items()
        }
        name = (split_named(split) or split) if split else max(ranks, key=ranks.__getitem__)
        if name == "validation" and name not in splits and "train" in splits:
            rows = load_captions(source)[name]
            return [
                Item(row["image_id"], row["image_id"], truth=row["captions"], photo=row["image"])
                for row in rows
            ], name
        if name not in splits:
            raise InputError(f"{source} has no {split} split; leave out --split, or give another")
        return splits[name], name

    def read_splits(self, source: str | Path) -> dict[str, list[Item]]:
        layout, skipped = open_layout(source), Skipped()
        found: dict[tuple[str, str | None, str], Item] = {}
        for record in layout.records:
            if not (record.name and record.split):
                skipped.add("with no photo's name, or in no split", record.where)
                continue
            photo = (
                partial(layout.embedded, record.image) if layout.embedded and record.image else record.image
            )
            item = Item(record.name, record.name, truth=[], official_id=record.coco_id, photo=photo)
            found.setdefault((record.name, record.image, record.split), item).truth.extend(record.captions)
        # An official test set has no captions at all: its predictions are for the server to score.
        is_unscored = self.hub_id and not any(item.truth for item in found.values())
        splits = defaultdict(list)
        for (name, _, split), item in sorted(found.items(), key=lambda pair: pair[0][0]):
            if item.truth or is_unscored:
                splits[split].append(item)
            else:
                skipped.add("with no caption", name)
        if not splits:
            raise InputError(f"{source} has no photo with a caption; check the file")
        skipped.log(source)
        return {split: distinct(items) for split, items in splits.items()}

    def from_hub(self, rows: Iterable[HubRow]) -> Iterable[Item]:
        items: dict[str, Item] = {}
        for row, image, photo in rows:  # a photo may have a row for each caption
            if not image:
                raise InputError(
                    f"{row.where} has no image; give a dataset with an image or a filename column"
                )
            number = as_id(row.first(("cocoid", "image_id", "img_id")))
            item = items.setdefault(image, Item(image, image, "", [], domain_of(row), number, photo))
            item.truth.extend(captions_of(row))
        return items.values()

    def read_answers(self, path: Path, references: str | Path | None) -> Run:
        rows = list(read_answer_rows(path))
        if references is None:
            items = (_self_contained(row, number) for number, (row, _) in enumerate(rows, 1))
            return Run.paired(items, (answer for _, answer in rows))
        if self.hub_id and is_hub_dataset(references):
            return matched(rows, {ALL: self.read_references(references)}, references)
        return matched(rows, self.read_splits(references), references)

    def export(self, run: Run, folder: Path) -> None:
        export_captions(run, folder)

    def count(self, run: Run) -> dict[str, Counts]:
        if not (pairs := [(item, answer) for item, answer in run.answered if item.truth]):
            return {}
        columns = caption_counts([answer for _, answer in pairs], [item.truth for item, _ in pairs])
        rows = zip(*(values.tolist() for values in columns.values()), strict=True)
        return {
            item.id: dict(zip(columns, row, strict=True)) for (item, _), row in zip(pairs, rows, strict=True)
        }

    def rates(self, sums: Counts) -> Scores:
        return caption_scores(sums)

    def describe(self, run: Run) -> dict[str, Any]:
        groups = defaultdict(list)
        for item, answer in run.answered:
            for group in (ALL, *item.groups) if item.truth else ():
                groups[group].append((answer, item.truth))

        def extra(pairs: list[tuple[str, list[str]]]) -> Scores:
            return {metric.name: metric(*zip(*pairs, strict=True)) for metric in self.extra}

        extras = [len(answer.split()) - len(texts[0].split()) for answer, texts in groups.get(ALL, ())]
        if extras and (longer := fmean(extras)) > _TOO_LONG:
            logger.warning(
                "The captions are %d words longer than the references, which CIDEr scores near 0; "
                "`kaug evaluate --prompt own` asks KAug for one sentence",
                longer,
            )
        cut = sum(ends_mid_phrase(answer) for _, answer in run.answered)
        return (by_group(groups, extra) if groups else {}) | {
            "ends_mid_phrase": 100 * cut / len(run.answered)
        }


def domain_of(row: Row) -> tuple[str, ...]:
    domain = row.first(("domain", "image_domain"))
    return (str(domain).replace("out-of-", "out-"),) if domain else ()


def _self_contained(row: Row, number: int) -> Item:
    references = captions_of(Row({"captions": row.first(("references", "captions"))}, row.where))
    if not references:
        raise InputError(
            f"{row.where} has no references; pass --references with the dataset or its caption file"
        )
    name = image_of(row) or str(number)
    return Item(name, name, truth=references, groups=domain_of(row))


def matched(rows: Sequence[tuple[Row, str]], splits: dict[str, list[Item]], source: object) -> Run:
    """Pair captions with photos. The run is expected to cover each split that it touches."""
    listed = [(split, item) for split, items in splits.items() for item in items]
    photos = [
        (item.image, item.photo if isinstance(item.photo, str | Path) else None, item.official_id)
        for _, item in listed
    ]
    places = match_images([row for row, _ in rows], photos, source)
    touched = {listed[place][0] for place in places}
    kept = [place for place, (split, _) in enumerate(listed) if split in touched]
    items = dict(zip(kept, distinct(listed[place][1] for place in kept), strict=True))
    answers = {items[place].id: answer for place, (_, answer) in zip(places, rows, strict=True)}
    return Run(list(items.values()), answers)


def export_captions(run: Run, folder: Path) -> None:
    """COCO's result format, which the NoCaps server and CHAIR's script take too."""
    write_json(
        folder / "captions.json", [{"image_id": item.number, "caption": text} for item, text in run.answered]
    )
