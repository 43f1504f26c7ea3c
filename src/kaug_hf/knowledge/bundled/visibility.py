"""Which of WordNet's meanings a photo can show, and which must never be guessed from one."""

import re
import tomllib
from importlib.resources import files
from typing import Any

from kaug_hf.knowledge.sources.wordnet import Synset, WordNet

ARTIFACTS = 6


class Visibility:
    """The rules in `visible.toml` and `excluded.toml`, applied to a WordNet.

    Attributes:
        unwanted: Words that are never an alias, and whose whole entry goes if they would be its text.
    """

    def __init__(self, wordnet: WordNet) -> None:
        self.wordnet = wordnet
        visible, excluded = _read("visible.toml"), _read("excluded.toml")
        self._listed = {pos: _words(words) for pos, words in visible["listed"].items()}
        self._weights = {
            synset: weight
            for synset in wordnet.synsets.values()
            if (weight := visible["categories"].get(str(synset.category)))
        }
        for subtree in visible["subtrees"]:
            kinds = wordnet.subtree(*self._named(subtree["roots"]))
            self._weights.update(dict.fromkeys(kinds, subtree["weight"]))
        offensive = {
            w.lower() for s in filter(wordnet.is_offensive, wordnet.synsets.values()) for w in s.words
        }
        self._slurs = (offensive - _words(excluded["harmless"])) | _words(excluded["slurs"])
        self._misleading = _words(excluded["misleading"])
        self.unwanted = _words(excluded["sensitive"]) | _words(excluded["unseen"])

    def weights(self, word: str, pos: str) -> dict[Synset, float]:
        """The word's visible meanings, weighted up to 1 for the plainly visible."""
        text = self.wordnet.spelling(word, pos)
        if text in self._misleading or self._slurs & {text.lower(), *re.split("[ -]", text.lower())}:
            return {}
        senses = [s for s in self.wordnet.senses(word, pos) if word in s.words and not self._proper(word, s)]
        if self.is_listed(word, pos):
            return dict.fromkeys(senses, 1.0)
        return {synset: weight for synset in senses if (weight := self._weights.get(synset))}

    def is_listed(self, word: str, pos: str) -> bool:
        return self.wordnet.spelling(word, pos) in self._listed[pos]

    def _proper(self, word: str, synset: Synset) -> bool:
        """Capitals mark proper nouns and Latin names, except in kinds of artifact, such as "T-shirt"."""
        is_instance = bool(self.wordnet.linked(synset, "@i"))
        return not word.islower() and (is_instance or synset.category != ARTIFACTS)

    def _named(self, names: str) -> list[Synset]:
        parts = (name.partition(".") for name in _words(names))
        return [self.wordnet.senses(word, "noun")[int(rank or 1) - 1] for word, _, rank in parts]


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads((files("kaug_hf.knowledge.bundled") / name).read_text(encoding="utf-8"))


def _words(text: str) -> set[str]:
    return {word.replace("_", " ") for word in text.split()}
