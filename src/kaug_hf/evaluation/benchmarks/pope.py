"""POPE: yes-or-no questions about which objects are in a photo."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from kaug_hf.data.folders import is_visible
from kaug_hf.data.layouts.record import posix_name
from kaug_hf.data.predictions import OUTPUT_COLUMNS, prediction_of
from kaug_hf.data.tables import Row, read_rows
from kaug_hf.errors import InputError
from kaug_hf.evaluation.benchmark import (
    SHORT_ANSWER,
    Benchmark,
    Item,
    Run,
    answers_to,
    needed,
    photo_in,
    question_id,
    write_rows,
)
from kaug_hf.evaluation.hub_rows import HubRow
from kaug_hf.metrics.counts import Counts, Scores
from kaug_hf.metrics.yes_no import as_label, pope_counts, pope_scores

SUBSETS = ("random", "popular", "adversarial")
# Six questions on each of 500 photos. A file that names no subset is a whole benchmark of its own.
_SUBSET_SIZE = 3000


class Pope(Benchmark):
    name = "pope"
    hub_id = "lmms-lab-encoder/POPE"
    prompt = SHORT_ANSWER
    new_tokens = 128
    parser = "llava"
    headline = ("accuracy", "f1", "yes_ratio")
    tallies = ("unclear_answers",)

    def from_hub(self, rows: Iterable[HubRow]) -> Iterable[Item]:
        for number, (row, image, photo) in enumerate(rows, 1):
            yield _question(row, number, _subset(str(row.get("category"))), image, photo)

    def from_files(self, path: Path) -> Iterator[Item]:
        for file in _files(path):
            for number, row in enumerate(read_rows(file, ("text", "question")), 1):
                image, photo = photo_in(file.parent / "images", needed(row, "image"))
                yield _question(row, number, _subset(file.name), image, photo)

    def read_answers(self, path: Path, references: str | Path | None) -> Run:
        rows = [
            (row, _item(row, number, _subset(file.name)), _answer(row))
            for file in _files(path)
            for number, row in enumerate(read_rows(file, (*OUTPUT_COLUMNS, "answer", "text")), 1)
        ]
        if not rows:
            raise InputError(f"{path} holds no predictions; check the file")
        if all(answer.rstrip().endswith("?") for *_, answer in rows):
            raise InputError(f"{path} holds questions, not answers; give the model's answers")
        if references is None and any(row.first(_label_columns(row)) for row, *_ in rows):
            labelled = (
                replace(item, truth=as_label(needed(row, *_label_columns(row)), row.where))
                for row, item, _ in rows
            )
            return Run.paired(labelled, (answer for *_, answer in rows))
        items = self.read_references(references)
        named, known = {item.groups for _, item, _ in rows}, {item.groups for item in items}
        if len(known) > 1:
            if () in named:
                raise InputError(f"{path} names no subset; give the one question file that it answers")
            items = [item for item in items if item.groups in named]
        elif len(named) == 1 and () in named | known:  # either file's name may lack the subset
            rows = [
                (row, _item(row, n, items[0].groups), answer) for n, (row, _, answer) in enumerate(rows, 1)
            ]
        answers = answers_to(items, ((item.id, answer, row.where) for row, item, answer in rows))
        asked = {item.id: item for item in items}
        for row, item, _ in rows:
            if not item.is_like(asked[item.id]):
                raise InputError(
                    f"{row.where} is not question {item.id} of {references}; "
                    "give the file that it answers, and a question_id in each row"
                )
        return Run(items, answers)

    def export(self, run: Run, folder: Path) -> None:
        # POPE's own script reads `answer`, and LLaVA's reads `text`.
        for groups in {item.groups for item in run.items}:
            rows = (
                {"question_id": item.number, "image": item.image, "question": item.question}
                | {"answer": answer, "text": answer, "label": "yes" if item.truth else "no"}
                for item, answer in run.answered
                if item.groups == groups
            )
            write_rows(folder / f"{'_'.join(('pope', *groups))}.jsonl", rows)

    def count(self, run: Run) -> dict[str, Counts]:
        return {item.id: pope_counts(answer, item.truth) for item, answer in run.answered}

    def rates(self, sums: Counts) -> Scores:
        return pope_scores(sums)

    def expected(self, run: Run) -> int:
        subsets = {group for item in run.items for group in item.groups}
        return max(len(run.items), _SUBSET_SIZE * len(subsets))


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.glob("*.json*") if is_visible(file.name))
    files = [file for file in files if _subset(file.name)] or files
    if not files or len({_subset(file.name) for file in files}) < len(files):
        raise InputError(f"{path} does not hold one file for each of POPE's subsets; give the file to read")
    return files


def _subset(name: str) -> tuple[str, ...]:
    return tuple(subset for subset in SUBSETS if subset in name.lower())[:1]


def _item(row: Row, number: int, groups: tuple[str, ...]) -> Item:
    own = question_id(row) or str(number)  # POPE's own script pairs answers by their order
    image, question = posix_name(row.get("image")), str(row.first(("question", "prompt")) or "")
    return Item("/".join((*groups, own)), image, question, groups=groups, official_id=own)


def _question(row: Row, number: int, groups: tuple[str, ...], image: str, photo: object) -> Item:
    question = str(needed(row, "text", "question")).strip()
    truth = as_label(needed(row, "label", "answer"), row.where)
    return replace(_item(row, number, groups), image=image, question=question, truth=truth, photo=photo)


def _label_columns(row: Row) -> tuple[str, ...]:
    return ("label",) if row.keys().isdisjoint(OUTPUT_COLUMNS) else ("label", "answer")


def _answer(row: Row) -> str:
    """`answer` is the model's in POPE's own format, but the right one in its copy on the Hub."""
    if "answer" in row and "label" not in row and row.keys().isdisjoint(OUTPUT_COLUMNS):
        for column, cell in row.items():
            if cell != row["answer"] and re.match(r"\s*(yes|no)\b", str(cell), re.IGNORECASE):
                raise InputError(
                    f'{row.where} has both "answer" and "{column}"; call the model\'s "prediction"'
                )
    return prediction_of(row, ("answer", "text"))
