"""MME: two yes-or-no questions for each image, in fourteen subtasks."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from kaug_hf.data.folders import is_visible, walk_images
from kaug_hf.data.text import read_lines
from kaug_hf.errors import InputError
from kaug_hf.evaluation.benchmark import SHORT_ANSWER, Benchmark, Item, Run, needed, photo_in
from kaug_hf.evaluation.hub_rows import HubRow
from kaug_hf.inference.outputs import replace_file
from kaug_hf.metrics.counts import Counts, Scores
from kaug_hf.metrics.yes_no import MME_PARTS, MME_SUBTASKS, as_label, mme_counts, mme_scores, mme_subtask


class Mme(Benchmark):
    name = "mme"
    hub_id = "lmms-lab-encoder/MME"
    size = 2374
    prompt = SHORT_ANSWER
    new_tokens = 16
    parser = "mme"
    headline = ("perception", "cognition")
    tallies = ("unclear_answers",)

    def from_hub(self, rows: Iterable[HubRow]) -> Iterable[Item]:
        return (
            _question(
                mme_subtask(needed(row, "category"), row.where),
                str(needed(row, "question_id")).rpartition("/")[2],
                needed(row, "question"),
                as_label(needed(row, "answer"), row.where),
                photo,
            )
            for row, _, photo in rows
        )

    def from_files(self, path: Path) -> Iterable[Item]:
        """The release, with a folder for each subtask, or the scorer's question files beside `images/`."""
        folder = path / "questions" if (path / "questions").is_dir() else path
        if files := _subtask_files(folder):
            images = (path if path.is_dir() and path.name != "questions" else path.parent) / "images"
            return (item for file, subtask in files for item, _ in _listed(file, subtask, images))
        return _released(path)

    def read_answers(self, path: Path, references: str | Path | None) -> Run:
        if references:
            raise InputError("MME's result files hold their own right answers; leave out --references")
        if not (files := _subtask_files(path)):
            raise InputError(f"{path} has no result file such as existence.txt; give MME's folder of results")
        rows = [row for file, subtask in files for row in _listed(file, subtask, path)]
        return Run.paired((item for item, _ in rows), (answer for _, answer in rows))

    def export(self, run: Run, folder: Path) -> None:
        for groups in {item.groups for item, _ in run.answered}:
            rows = [
                (item.image, item.question, "Yes" if item.truth else "No", answer)
                for item, answer in run.answered
                if item.groups == groups
            ]
            # The official scorer takes each two lines as a pair.
            rows.sort(key=lambda row: row[0])
            lines = ("\t".join(" ".join(cell.split()) for cell in row) + "\n" for row in rows)
            replace_file(folder / f"{groups[0]}.txt", lines)

    def ask(self, item: Item, prompt: str) -> str:
        question = (
            item.question.replace(" Please answer yes or no.", "") if prompt == self.prompt else item.question
        )
        return prompt.replace("{question}", question)

    def count(self, run: Run) -> dict[str, Counts]:
        items, answers = zip(*run.answered, strict=True)
        pairs = [item.id.rpartition("/")[0] for item in items]
        counts = mme_counts(answers, [item.truth for item in items], pairs)
        return {item.id: one for item, one in zip(items, counts, strict=True)}

    def scores(self, groups: Mapping[str, Counts]) -> Scores:
        return mme_scores(groups)

    def describe(self, run: Run) -> dict[str, Any]:
        done = {item.groups[0] for item, _ in run.answered}
        return {f"{part}_out_of": 200 * len(done.intersection(names)) for part, names in MME_PARTS.items()}

    def resampled(self, item: Item) -> tuple[Hashable, Hashable]:
        return item.groups, item.image


def _question(subtask: str, image: str, question: str, truth: bool, photo: Any) -> Item:
    """Its id does not depend on the order of the rows: of a pair, one is true and one false."""
    name = f"{subtask}/{Path(image).stem}/{'yes' if truth else 'no'}"
    return Item(name, image, question.strip(), truth, (subtask,), photo=photo)


def _subtask_files(path: Path) -> list[tuple[Path, str]]:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    named = [
        (file, MME_SUBTASKS.get(file.name.lower().removesuffix(".txt"))) for file in files if file.is_file()
    ]
    return [(file, subtask) for file, subtask in named if subtask]


def _cells(file: Path, names: tuple[str, ...]) -> Iterator[tuple[list[str], bool, str]]:
    """Each line's first cells, which end with the right answer; that answer; and the rest of the line."""
    for number, line in read_lines(file):
        cells, where = line.split("\t", len(names)), f"{file}, line {number}"
        if len(cells) < len(names):
            raise InputError(f"{where} is not {', '.join(names)}; separate them by tabs, one question a line")
        yield (
            [cell.strip() for cell in cells],
            as_label(cells[len(names) - 1], where),
            "".join(cells[len(names) :]),
        )


def _listed(file: Path, subtask: str, images: Path) -> Iterator[tuple[Item, str]]:
    for (image, question, *_), truth, answer in _cells(file, ("image", "question", "right answer")):
        yield _question(subtask, image, question, truth, photo_in(images / subtask, image)[1]), answer


def _released(root: Path) -> Iterator[Item]:
    for folder in sorted(root.iterdir()) if root.is_dir() else ():
        if subtask := MME_SUBTASKS.get(folder.name.lower()):
            photos = {photo.stem: photo for photo in walk_images(folder)}
            for file in sorted(file for file in folder.rglob("*.txt") if is_visible(file.name)):
                photo = photos.get(file.stem)
                for (question, *_), truth, _ in _cells(file, ("question", "right answer")):
                    yield _question(
                        subtask, photo.name if photo else f"{file.stem}.jpg", question, truth, photo
                    )
