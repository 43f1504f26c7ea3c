"""Getting a name taught by photos into the answer.

A small host ignores a name in its prompt, and pushing the name's logits up puts it in the wrong place. So
the host writes as it would, and the name is added to its own word for the thing: "a dog called Rex".
"""

import re
from functools import cache
from typing import Any

import torch
from transformers import LogitsProcessor

from kaug_hf.knowledge.encoders import DEFAULT_ENCODER
from kaug_hf.knowledge.store import BUNDLED, KnowledgeStore
from kaug_hf.modeling.kaug.hint import Hint
from kaug_hf.processors.text import as_plain_text, ends_sentence, last_question

_KINDS = 8
_SHARE_OF_BEST_KIND = 0.6
_LOOK_BACK = 40  # characters
# Unless the question asks what or who, a name that finds no place in the answer is left out.
_OPENING = re.compile(
    r"\b(is|are|was|were|do|does|did|can|could|has|have|how|where|when|why|(what|which) (colou?r|time))\b"
    r"|\b(?P<identity>what|who|which)\b",
    re.IGNORECASE,
)


@cache
def _bundled() -> KnowledgeStore:
    return KnowledgeStore.from_pretrained(BUNDLED)


def _kinds(store: KnowledgeStore, words: KnowledgeStore, entry_id: int) -> set[int]:
    """The ids, in `words`, of the common nouns that fit an entry's example photos."""
    assert store.photos is not None
    examples = store.photos.keys[store.photos.ids == entry_id].float()
    scores, ids = words.search(examples.mean(dim=0), _KINDS + len(words.photo_ids))
    found = zip(scores.tolist(), ids.tolist(), words.entries(ids), strict=True)
    nouns = [(score, row) for score, row, entry in found if entry.type == "object"]
    return {row for score, row in nouns if score >= _SHARE_OF_BEST_KIND * nouns[0][0]}


class NameInserter(LogitsProcessor):
    """Args:
    hints: Those of each prompt's images.
    start: Where the new tokens begin in the ids that `generate` keeps.
    """

    def __init__(
        self, store: KnowledgeStore, tokenizer: Any, hints: list[list[Hint]], prompts: list[str], start: int
    ) -> None:
        self.tokenizer = tokenizer
        self.start = start
        self.unfinished: dict[tuple[int, ...], list[int]] = {}
        self.words = _bundled() if store.encoder == DEFAULT_ENCODER else store
        self.names = [
            {
                as_plain_text(entry.text, tokenizer): _kinds(store, self.words, entry.id)
                for hint in row
                for entry in hint.entries
                if entry.by_photo
            }
            for row in hints
        ]
        openings = [_OPENING.search(last_question(prompt)) for prompt in prompts]
        self.must_name = [opening is None or bool(opening["identity"]) for opening in openings]

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        scores = scores.clone()
        for row, (best, wanted) in enumerate(zip(*scores.max(dim=1), strict=True)):
            prompt = row * len(self.names) // len(scores)
            token = self._next_token(prompt, input_ids[row, self.start :].tolist(), int(wanted))
            if token is not None and scores[row, token].isfinite():
                scores[row] = -torch.inf
                scores[row, token] = best
        return scores

    def _next_token(self, prompt: int, written: list[int], wanted: int) -> int | None:
        # Keyed by what is written, since beams change rows.
        phrase = self.unfinished.get((prompt, *written)) or self._phrase(prompt, written, wanted)
        if not phrase:
            return None
        self.unfinished[prompt, *written, phrase[0]] = phrase[1:]
        return phrase[0]

    def _phrase(self, prompt: int, written: list[int], wanted: int) -> list[int]:
        if not written or not self.names[prompt] or written[-1] in self.tokenizer.all_special_ids:
            return []
        text = self._decode(written)
        coming = self._decode([*written, wanted])[len(text) :]
        stopping = wanted in self.tokenizer.all_special_ids or ends_sentence(text + coming)
        for rank, (name, kinds) in enumerate(self.names[prompt].items()):
            if _says(name, text):
                continue
            if self._ends_with_kind(text, coming, kinds):
                return self._encode(f" called {name}")
            if stopping and rank == 0 and self.must_name[prompt]:
                return [*self._encode(f" ({name})"), wanted]
        return []

    def _ends_with_kind(self, text: str, coming: str, kinds: set[int]) -> bool:
        if coming[:1] not in ("", " ", ".", ",", "\n"):
            return False
        # In "a train station", the train is not the thing.
        following = [row for ids in self.words.mentions.find(coming).values() for row in ids]
        if any(entry.type == "object" for entry in self.words.entries(following)):
            return False
        if text.endswith(("'s", "’s")):
            return False
        last = self.words.mentions.find(text[-_LOOK_BACK:])
        return any(text.endswith(word) and kinds.intersection(ids) for word, ids in last.items())

    def _encode(self, phrase: str) -> list[int]:
        # After a word, as it will be written: some tokenizers treat the start of a text differently.
        word, both = self.tokenizer(["it", f"it{phrase}"], add_special_tokens=False).input_ids
        return both[len(word) :]

    def _decode(self, ids: list[int]) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=True)


def _says(name: str, text: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.IGNORECASE) is not None
