"""What the language model is told about an image."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from kaug_hf.knowledge.regions import Region
from kaug_hf.knowledge.selection import Retrieved, rank_entries, select_entries
from kaug_hf.knowledge.store import KnowledgeStore
from kaug_hf.modeling.kaug.config import KAugConfig
from kaug_hf.processors.text import as_plain_text

# A question names the picture itself, as well as what is in it.
_THE_PICTURE = frozenset({"image", "photo", "photograph", "picture", "scene"})


class Item(NamedTuple):
    text: str
    entry: Retrieved
    stated: str = ""  # as in "a dog", if the evidence is enough to say that there is one
    asked: bool = False


@dataclass(frozen=True)
class Hint:
    """The text put between an image and its question, and the entries that it came from."""

    text: str
    token_ids: list[int]
    items: list[Item]

    @property
    def entries(self) -> list[Retrieved]:
        return [item.entry for item in self.items]


@dataclass(frozen=True)
class HintWriter:
    store: KnowledgeStore
    regions: list[Region]
    tokenizer: Any
    config: KAugConfig

    def choose(
        self, queries: torch.Tensor, questions: Sequence[str], count: int, excluded: Collection[int] = ()
    ) -> list[Item]:
        """What to say of one image's queries [regions, dim], using none of the `excluded` entries."""
        found = select_entries(
            self.store, queries, self.regions, count + len(excluded), self.config.min_score
        )
        best = [entry for entry in found if entry.id not in excluded][:count]
        named = (item for question in questions for item in self._confirmed(queries, question))
        asked = list({item.text: item for item in named if item.entry.id not in excluded}.values())
        asked_ids = {item.entry.id for item in asked}
        # Most useful first: a hint that is too long loses its end.
        items = [Item(entry.text, entry) for entry in best if entry.by_photo] + asked
        items += [
            Item(entry.text, entry) for entry in best if not entry.by_photo and entry.id not in asked_ids
        ]
        return items

    def write(self, items: Sequence[Item], room: int) -> Hint:
        """The hint, of at most `room` tokens."""
        items = list(items)
        while items and room > 0:
            text = as_plain_text(_word(items), self.tokenizer)
            ids = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
            if len(ids) <= room:
                return Hint(text, ids, items)
            last = items.pop()
            if not items and not last.entry.by_photo and len(last.text) > 1:
                kept = last.text[: len(last.text) * room // len(ids)]
                items.append(Item(kept.rpartition(" ")[0] or kept, last.entry))
        return Hint("", [], [])

    def _confirmed(self, queries: torch.Tensor, question: str) -> list[Item]:
        """What the question names and the image matches, in the question's own words.

        One named entry needs less evidence than the best of thousands.
        """
        if not question or self.store.calibration is None:
            return []
        phrases: list[tuple[str, list[Retrieved]]] = []
        for name, ids in self.store.mentions.find(question).items():
            if name.lower() in _THE_PICTURE:
                continue
            entry = rank_entries(self.store, queries, self.regions, ids)[0]
            if entry.by_photo:
                continue
            # A red car needs both red and car.
            if phrases and f"{phrases[-1][0]} {name}" in question:
                before, parts = phrases.pop()
                phrases.append((f"{before} {name}", [*parts, entry]))
            else:
                phrases.append((name, [entry]))
        items = []
        for text, parts in phrases:
            score = min(part.score for part in parts)
            if score >= self.config.min_asked_score:
                # Only "a dog" can be stated: of "dogs" or "the dog", the question asks something else.
                counted = re.search(rf"\ban? {re.escape(text)}\b", question, re.IGNORECASE)
                is_sure = counted and score >= self.config.sure_asked_score and parts[-1].type == "object"
                items.append(Item(text, parts[-1], counted[0] if counted and is_sure else "", True))
        return items


def _word(items: list[Item]) -> str:
    names = " and ".join(f'"{item.text}"' for item in items if item.entry.by_photo)
    texts = [item.text.rstrip(". ") for item in items if not item.entry.by_photo]
    separator = "; " if any("," in text for text in texts) else ", "
    lines = [f"There is {item.stated} in the image. " for item in items if item.stated]
    lines += [f"The image may contain: {separator.join(texts)}.\n"] if texts else []
    lines += [f"The subject of this photo is called {names}.\n"] if names else []
    return "".join(lines)
