"""Answering a benchmark's items: in batches, across processes, and only those that are not done yet."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from kaug_hf import distributed
from kaug_hf.data.digests import content_digest
from kaug_hf.data.images import as_image, map_photos
from kaug_hf.errors import InputError
from kaug_hf.evaluation.answering import OFF, ON, WRONG, Answerer
from kaug_hf.evaluation.benchmark import Item
from kaug_hf.evaluation.journal import Journal, as_row, fingerprint

logger = logging.getLogger(__name__)


class Task(NamedTuple):
    """One prompt for one photo. POPE's subsets share half their questions, so several items may ask it."""

    key: str
    photo: int
    prompt: str | None
    items: list[Item]


class Generation:
    """Args:
    items: Those to answer, each with its prompt, or None for the model's default caption.
    journals: One for each condition.
    """

    def __init__(
        self, answerer: Answerer, items: Sequence[tuple[Item, str | None]], journals: Mapping[str, Journal]
    ) -> None:
        self.answerer, self.journals = answerer, journals
        places: dict[str, int] = {}
        self.photos: list[Item] = []
        self.tasks: dict[str, Task] = {}
        for item, prompt in items:
            # Precomputed views go by name, so two copies of a photo may differ.
            content = _content(item) if answerer.needs_photos else ""
            content += item.image if answerer.files else ""
            if (place := places.setdefault(content, len(places))) == len(self.photos):
                self.photos.append(item)
            key = fingerprint([content, prompt])
            self.tasks.setdefault(key, Task(key, place, prompt, [])).items.append(item)
        if WRONG in journals and len(self.photos) < 2:
            raise InputError("wrong knowledge needs at least two photos; add --no-wrong-knowledge")
        self.done: dict[str, dict[str, dict[str, str]]] = {
            condition: {
                row["key"]: {name: row[name] for name in ("prediction", "hint") if name in row}
                for row in journal.rows.values()
            }
            for condition, journal in journals.items()
        }
        self.unreadable: set[int] = set()

    def run(self, batch_size: int) -> tuple[dict[str, dict[str, dict[str, Any]]], int]:
        """Each condition's rows by id, from all the processes, and the number of unreadable photos."""
        by_photo = defaultdict(list)
        for task in self.tasks.values():
            by_photo[task.photo].append(task)
        own = [task for photo in distributed.share(range(len(self.photos))) for task in by_photo[photo]]
        due = [task for task in own if any(task.key not in done for done in self.done.values())]
        progress = tqdm(
            desc="Answering",
            total=len(own),
            initial=len(own) - len(due),
            delay=1,
            disable=distributed.rank() > 0,
        )
        with progress, self.answerer.working():
            for start in range(0, len(due), batch_size):
                batch = due[start : start + batch_size]
                places = list({task.photo for task in batch})
                images = dict(zip(places, map_photos(self._open, places), strict=True))
                if readable := [task for task in batch if task.photo not in self.unreadable]:
                    self._answer(readable, images)
                progress.update(len(batch))
        shares = distributed.gather(
            ({name: self._rows(name, own) for name in self.journals}, self.unreadable)
        )
        rows = {
            name: {row["id"]: row for share, _ in shares for row in share[name]} for name in self.journals
        }
        return rows, len(set().union(*(unreadable for _, unreadable in shares)))

    def _answer(self, batch: list[Task], images: dict[int, Any]) -> None:
        inputs = self.answerer.prepare(
            [task.items[0].image for task in batch],
            [images[task.photo] for task in batch],
            None if batch[0].prompt is None else [task.prompt or "" for task in batch],
        )
        for condition, journal in self.journals.items():
            done = self.done[condition]
            due = [task for task in batch if task.key not in done]
            if condition == OFF:
                # With nothing to say, the hint changes nothing.
                silent = [task for task in due if self.done[ON][task.key].get("hint") == ""]
                done |= {task.key: {"prediction": self.done[ON][task.key]["prediction"]} for task in silent}
            if rows := [row for row, task in enumerate(batch) if task.key not in done]:
                others = [self._other(batch[row].photo, images) for row in rows] if condition == WRONG else []
                answers = self.answerer.answer(inputs, rows, condition, others)
                done |= {batch[row].key: answer for row, answer in zip(rows, answers, strict=True)}
            journal.add(self._rows(condition, due))

    def _rows(self, condition: str, tasks: list[Task]) -> list[dict[str, Any]]:
        done = self.done[condition]
        return [
            as_row(item, task.key, done[task.key])
            for task in tasks
            if task.key in done
            for item in task.items
        ]

    def _open(self, place: int) -> Any:
        if not self.answerer.needs_photos or place in self.unreadable:
            return None
        try:
            return self.answerer.processor.open_image(_source(self.photos[place]))
        except InputError as error:
            logger.warning("Left out %s: %s", self.photos[place].image, error)
            self.unreadable.add(place)
            return None

    def _other(self, place: int, images: dict[int, Any]) -> Any:
        """The next readable photo, whatever the batches and processes."""
        for step in range(1, len(self.photos)):
            if (other := (place + step) % len(self.photos)) not in images:
                images[other] = self._open(other)
            if images[other] is not None:
                return images[other]
        raise InputError("wrong knowledge needs at least two readable photos; add --no-wrong-knowledge")


def _source(item: Item) -> Any:
    return item.photo() if callable(item.photo) else item.photo


def _content(item: Item) -> str:
    cell = as_image(_source(item))
    return content_digest(cell) or str(cell.get("path"))  # a URL stands for its photo
