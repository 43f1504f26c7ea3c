"""CHAIR: the objects that a detailed description invents."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from kaug_hf.data.layouts.record import PhotoFinder, captions_of
from kaug_hf.data.predictions import image_of, read_answer_rows
from kaug_hf.data.tables import Row, as_id, as_list, read_json_rows
from kaug_hf.data.text import read_lines
from kaug_hf.errors import InputError
from kaug_hf.evaluation.benchmark import ALL, Benchmark, Item, Run, needed, question_id
from kaug_hf.evaluation.benchmarks.captions import export_captions, matched
from kaug_hf.evaluation.hub_rows import HubRow
from kaug_hf.metrics.chair import Synonyms, chair_scores
from kaug_hf.metrics.counts import Counts, Scores

_OBJECT_COLUMNS = ("objects", "gt_object", "gt_objects")


class Chair(Benchmark):
    """Args:
    synonyms: A file with a line of names for each object class, in place of our own list.
    """

    name = "chair"
    hub_id = "tsunghanwu/mscoco_chair"
    unit = "images"
    prompt = "Please describe this image in detail."
    new_tokens = 2048
    parser = "chair"
    headline = ("chair_s", "chair_i", "recall")
    tallies = ("mentions", "false_mentions")

    def __init__(self, synonyms: str | Path | None = None) -> None:
        self.file = synonyms
        self.synonyms = Synonyms([line for _, line in read_lines(synonyms)] if synonyms else None)

    def from_hub(self, rows: Iterable[HubRow]) -> Iterable[Item]:
        for row, image, photo in rows:
            yield Item(
                image, image, truth=self._truth(_objects(row)), official_id=question_id(row), photo=photo
            )

    def from_files(self, path: Path) -> Iterator[Item]:
        """COCO's instances file, with the captions file of the same name beside it."""
        file = path
        if path.is_dir():
            files = [*path.glob("instances*.json"), *path.glob("annotations/instances*.json")]
            files = [file for file in files if "train" not in file.name] or files
            if len(files) != 1:
                raise InputError(f"{path} holds {len(files)} of COCO's instances files; give the path of one")
            (file,) = files
        names = {as_id(row.get("id")): str(needed(row, "name")) for row in read_json_rows(file, "categories")}
        objects: dict[str, set[str]] = defaultdict(set)
        captions: dict[str, list[str]] = defaultdict(list)
        for row in read_json_rows(file, "annotations"):
            if (category := as_id(row.get("category_id"))) not in names:
                raise InputError(f"{row.where} has no known category; give COCO's instances file")
            objects[as_id(row.get("image_id"))].add(names[category])
        beside = file.with_name(file.name.replace("instances", "captions"))
        if beside == file or not beside.is_file():
            raise InputError(
                f"CHAIR counts the objects of the reference captions too; put its captions beside {file}, "
                "named as instances_val2014.json and captions_val2014.json are"
            )
        for row in read_json_rows(beside, "annotations"):
            captions[as_id(row.get("image_id"))] += captions_of(row)
        find = PhotoFinder(file)
        for row in read_json_rows(file, "images"):
            (name, photo), number = find(needed(row, "file_name")), as_id(row.get("id"))
            truth = self._truth(objects[number], captions[number])
            yield Item(name, name, truth=truth, official_id=number, photo=photo)

    def _truth(self, objects: Iterable[str], captions: Iterable[str] = ()) -> dict[str, list[str]]:
        truth = {"objects": sorted(objects), "captions": list(captions)}
        self.synonyms.counts("", truth["objects"])  # an unknown class is refused before generating
        return truth

    def read_answers(self, path: Path, references: str | Path | None) -> Run:
        rows = list(read_answer_rows(path))
        if references or rows[0][0].keys().isdisjoint(_OBJECT_COLUMNS):
            return matched(rows, {ALL: self.read_references(references)}, references)
        items = []
        for number, (row, _) in enumerate(rows, 1):
            name = image_of(row) or str(number)
            items.append(Item(name, name, truth=self._truth(_objects(row), as_list(row.get("captions")))))
        return Run.paired(items, (answer for _, answer in rows))

    def export(self, run: Run, folder: Path) -> None:
        export_captions(run, folder)

    def count(self, run: Run) -> dict[str, Counts]:
        return {
            item.id: self.synonyms.counts(answer, item.truth["objects"], item.truth["captions"])
            for item, answer in run.answered
        }

    def rates(self, sums: Counts) -> Scores:
        return chair_scores(sums)

    def describe(self, run: Run) -> dict[str, Any]:
        has_captions = any(item.truth["captions"] for item in run.items)
        return {
            "true_objects": "labels and reference captions" if has_captions else "as each row lists them",
            "synonyms": str(self.file or "kaug_hf's own"),
            "caveats": [] if self.file else ["counted with kaug_hf's own synonyms, not the authors'"],
        }


def _objects(row: Row) -> list[str]:
    if (column := next((name for name in _OBJECT_COLUMNS if name in row), None)) is None:
        raise InputError(
            f'{row.where} lists no objects; add "objects", or pass COCO\'s labels as --references'
        )
    return [name.strip() for cell in as_list(row[column]) for name in str(cell).split(",") if name.strip()]
