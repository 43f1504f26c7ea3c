"""What every benchmark provides: items to answer, a way to score the answers, and its own file formats."""

import json
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from kaug_hf.data.layouts import is_hub_dataset
from kaug_hf.data.layouts.record import posix_name
from kaug_hf.data.tables import Row, as_id
from kaug_hf.data.text import clean_text
from kaug_hf.errors import InputError
from kaug_hf.evaluation.hub_rows import HubRow, read_hub_rows
from kaug_hf.evaluation.leaks import photo_name
from kaug_hf.inference.outputs import replace_file
from kaug_hf.metrics.counts import Counts, Scores

SHORT_ANSWER = "{question}\nAnswer the question using a single word or phrase."
ALL = ""  # the group that every item is in


@dataclass(frozen=True)
class Item:
    """One question, or one photo to caption.

    Args:
        id: Unique in its benchmark.
        image: The photo's name.
        truth: What the answer is scored against, as JSON values.
        groups: The subsets, subtasks or capabilities that it counts towards.
        official_id: What submission files call it.
        photo: Something for `open_image`, or a function that gives it. None if the photo is missing.
    """

    id: str
    image: str
    question: str = ""
    truth: Any = None
    groups: tuple[str, ...] = ()
    official_id: str = ""
    photo: Any = None

    @property
    def number(self) -> int | str:
        name = self.official_id or self.id
        return int(name) if name.isdecimal() and name == str(int(name)) else name

    def is_like(self, other: "Item") -> bool:
        """Whether both may be one item, as far as each tells. A question may come inside its prompt."""
        shorter, longer = sorted((clean_text(one.question) for one in (self, other)), key=len)
        photos = {photo_name(one.image) for one in (self, other) if one.image}
        return shorter in longer and len(photos) < 2


@dataclass
class Run:
    """Answers to some of a benchmark's items, by id.

    Args:
        record: What is known of how they were made.
        grades: A judge's verdicts, by id.
    """

    items: list[Item]
    answers: dict[str, str]
    record: dict[str, Any] = field(default_factory=dict)
    grades: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def paired(cls, items: Iterable[Item], answers: Iterable[str]) -> Self:
        """From a file whose every row holds both an item and its answer."""
        items = distinct(items)
        return cls(items, {item.id: answer for item, answer in zip(items, answers, strict=True)})

    @property
    def answered(self) -> list[tuple[Item, str]]:
        return [(item, self.answers[item.id]) for item in self.items if item.id in self.answers]


class Benchmark:
    name: ClassVar[str]
    hub_id: ClassVar[str | None] = None
    hub_split: ClassVar[str] = "test"
    size: ClassVar[int] = 0  # of the official set
    unit: ClassVar[str] = "questions"
    prompt: ClassVar[str | None] = "{question}"
    new_tokens: ClassVar[int | None] = None
    parser: ClassVar[str]
    headline: ClassVar[tuple[str, ...]]  # the scores that a comparison shows
    tallies: ClassVar[tuple[str, ...]] = ()  # counts that a result shows as they are

    def read(self, source: str | Path | None, split: str | None = None) -> tuple[list[Item], str | None]:
        """The items of a Hub dataset, Parquet files or the official layout, and the split that they are."""
        if not (source := source or self.hub_id):
            raise InputError(f"{self.name} has no default dataset; give yours")
        if is_hub_dataset(source):
            split, rows = read_hub_rows(source, split, self.hub_split)
            items = list(self.from_hub(rows))
        elif not (path := Path(source).expanduser()).exists():
            raise InputError(f"{source} is not a file, a folder or a Hub id; check the path")
        elif split:
            raise InputError(f"{source} has no splits; leave out --split")
        else:
            items = list(self.from_files(path))
        if not items:
            raise InputError(
                f"{source} holds no {self.unit} of {self.name}; see docs/evaluation.md for the layout"
            )
        return distinct(replace(item, question=_as_typed(item.question)) for item in items), split

    def read_references(self, source: str | Path | None) -> list[Item]:
        """Scoring a file downloads nothing unasked."""
        if not source:
            raise InputError(
                f"the predictions hold no right answers; give --references, such as {self.hub_id}"
            )
        return self.read(source)[0]

    def from_hub(self, rows: Iterable[HubRow]) -> Iterable[Item]:
        raise NotImplementedError

    def from_files(self, path: Path) -> Iterable[Item]:
        raise NotImplementedError

    def read_answers(self, path: Path, references: str | Path | None) -> Run:
        """Predictions in the benchmark's own formats."""
        raise NotImplementedError

    def export(self, run: Run, folder: Path) -> None:
        """Write the answers as the official scorer or server takes them."""
        raise NotImplementedError

    def ask(self, item: Item, prompt: str) -> str:
        return prompt.replace("{question}", item.question)

    def count(self, run: Run) -> dict[str, Counts]:
        """What each answer adds to the scores, by id. One that cannot be graded is left out."""
        raise NotImplementedError

    def rates(self, sums: Counts) -> Scores:
        raise NotImplementedError

    def scores(self, groups: Mapping[str, Counts]) -> Scores:
        """From the summed counts of each group, and of `ALL`."""
        return by_group(groups, self.rates)

    def describe(self, run: Run) -> dict[str, Any]:
        """Whatever else the result should hold. `caveats` are reasons not to compare it with papers."""
        return {}

    def expected(self, run: Run) -> int:
        return max(self.size, len(run.items))

    def resampled(self, item: Item) -> tuple[Hashable, Hashable]:
        """An item's stratum, and its unit within it. The questions about one photo are drawn together."""
        return None, item.image or item.id


def _as_typed(question: str) -> str:
    """Without control codes and odd spaces. Plain spaces and line breaks are part of an official prompt."""
    return re.sub(r"[^ \n]+", lambda word: clean_text(word[0], "a question"), question)


def by_group(groups: Mapping[str, Any], score: Callable[[Any], Scores]) -> Scores:
    """The overall scores, then each group's as `group/score`, if there are several."""
    return {
        f"{group}/{name}" if group else name: value
        for group in (sorted(groups) if len(groups) > 2 else [ALL])
        for name, value in score(groups[group]).items()
    }


def distinct(items: Iterable[Item]) -> list[Item]:
    """Number the repeats of an id, as in files joined end to end."""
    seen: Counter[str] = Counter()
    numbered = []
    for item in items:
        seen[item.id] += 1
        again = replace(item, id=f"{item.id}#{seen[item.id]}", official_id=item.official_id or item.id)
        numbered.append(item if seen[item.id] == 1 else again)
    return numbered


def needed(row: Row, *names: str) -> Any:
    if (value := row.first(names)) is None:
        raise InputError(f"{row.where} has no {names[0]}; add one, or check that this is the right file")
    return value


def photo_in(folder: Path, written: Any) -> tuple[str, Path | None]:
    name = posix_name(written)
    try:
        return name, path if (path := folder / name).is_file() else None
    except OSError:  # too long to be a file name
        return name, None


def question_id(row: Row) -> str:
    return as_id(row.first(("question_id", "id")))


def answers_to(items: Iterable[Item], given: Iterable[tuple[str, Any, object]]) -> dict[str, str]:
    """From (id, answer, place). Every answer finds its question, or the file is refused."""
    known = {item.id for item in items}
    answers: dict[str, str] = {}
    for name, answer, where in given:
        if name not in known:
            raise InputError(f"{where}: no question has the id {name!r}; pass the matching --references")
        if name in answers:
            raise InputError(f"{where}: question {name} is answered twice; keep one answer")
        if not isinstance(answer, str):
            raise InputError(f"{where}: the answer to {name} is not a text; give the model's answers")
        answers[name] = answer
    return answers


def write_json(path: Path, value: Any) -> None:
    replace_file(path, [json.dumps(value, indent=1), "\n"])


def write_rows(path: Path, rows: Iterable[Any]) -> None:
    replace_file(path, (f"{json.dumps(row)}\n" for row in rows))
