"""What the language model is told about an image."""

import re
from dataclasses import dataclass
from typing import Any

import torch

from kaug_hf.knowledge.regions import Region
from kaug_hf.knowledge.selection import Retrieved, rank_entries, select_entries
from kaug_hf.knowledge.store import KnowledgeStore
from kaug_hf.modeling.kaug.config import KAugConfig
from kaug_hf.processors.text import as_plain_text, last_question

# A question names the picture itself, as well as what is in it.
_THE_PICTURE = frozenset({"image", "photo", "photograph", "picture", "scene"})


@dataclass(frozen=True)
class Hint:
    """The text put between an image and its question, and the entries that it came from."""

    text: str
    token_ids: list[int]
    entries: list[Retrieved]


@dataclass(frozen=True)
class HintWriter:
    store: KnowledgeStore
    regions: list[Region]
    tokenizer: Any
    config: KAugConfig

    def __call__(self, queries: torch.Tensor, prompt: str, count: int, room: int) -> Hint:
        """The hint, of at most `room` tokens, for one image's queries [regions, dim]."""
        asked = self._confirmed(queries, last_question(prompt))
        best = select_entries(self.store, queries, self.regions, count, self.config.min_score)
        asked_ids = {entry.id for entry in asked.values()}
        # Most useful first: a hint that is too long loses its end.
        said = [(entry.text, entry) for entry in best if entry.by_photo]
        said += [(name, entry) for name, entry in asked.items() if not entry.by_photo]
        said += [(entry.text, entry) for entry in best if not entry.by_photo and entry.id not in asked_ids]
        while said and room > 0:
            text = as_plain_text(_word(said), self.tokenizer)
            ids = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
            if len(ids) <= room:
                return Hint(text, ids, [entry for _, entry in said])
            last, entry = said.pop()
            if not said and not entry.by_photo and len(last) > 1:
                kept = last[: len(last) * room // len(ids)]
                said.append((kept.rpartition(" ")[0] or kept, entry))
        return Hint("", [], [])

    def _confirmed(self, queries: torch.Tensor, question: str) -> dict[str, Retrieved]:
        """The entries that the question names and the image matches, by the question's own words.

        One named entry needs less evidence than the best of thousands.
        """
        if not question or self.store.calibration is None:
            return {}
        named = {
            name: rank_entries(self.store, queries, self.regions, ids)[0]
            for name, ids in self.store.mentions.find(question).items()
            if name.lower() not in _THE_PICTURE
        }
        return {name: entry for name, entry in named.items() if entry.score >= self.config.min_asked_score}


def _word(said: list[tuple[str, Retrieved]]) -> str:
    names = " and ".join(f'"{text}"' for text, entry in said if entry.by_photo)
    texts = [re.sub(r"[\s.]+$", "", text) for text, entry in said if not entry.by_photo]
    separator = "; " if any("," in text for text in texts) else ", "
    lines = [f"The image may contain: {separator.join(texts)}.\n"] if texts else []
    return "".join(lines + ([f"The subject of this photo is called {names}.\n"] if names else []))
