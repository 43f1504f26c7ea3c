"""Choose the bundled store's words: the commonest ones that usually mean something visible."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kaug_hf.knowledge.bundled.usage import Usage
from kaug_hf.knowledge.bundled.visibility import Visibility
from kaug_hf.knowledge.entry import Entry
from kaug_hf.knowledge.sources.wordnet import ENTRY_TYPES, Synset, WordNet

# Scores are visible uses per word of English. An entry's names add up.
MIN_ENTRY_SCORE = 1e-7
MIN_NAME_SCORE = 2e-8
# A word needs this share of its uses to be visible, and an alias this share to mean its entry.
MIN_VISIBLE_SHARE = 0.15
MIN_ALIAS_SHARE = 0.6
# WordNet lists a meaning's conventional name first; a synonym must be this much commoner to replace it.
FIRST_NAME_BONUS = 4.0

_PLAIN_WORD = re.compile(r"(?=.{2})[a-z]+([ -][a-z]+){0,2}", re.IGNORECASE)


@dataclass(frozen=True)
class _Name:
    """A word, filed under its likeliest visible meaning. `shares` splits its uses among all its meanings."""

    text: str
    meaning: Synset
    shares: dict[Synset, float]
    score: float
    listed: bool

    @property
    def merit(self) -> float:
        """How well it names its meaning: common, unambiguous and conventional."""
        conventional = self.text == self.meaning.words[0]
        return self.score * self.shares[self.meaning] * (FIRST_NAME_BONUS if conventional else 1.0)

    def usually_means(self, other: "_Name") -> bool:
        return (
            sum(share for synset, share in self.shares.items() if synset in other.shares) >= MIN_ALIAS_SHARE
        )


def everyday_entries(folder: Path | None = None) -> list[Entry]:
    """Everyday objects, then attributes, then actions, each commonest first.

    No word occurs twice, as a text or as an alias.

    Args:
        folder: WordNet 3.0's database files; by default, where Debian installs them.
    """
    wordnet = WordNet(folder)
    visibility = Visibility(wordnet)
    names = sorted(_names(Usage(wordnet), visibility), key=lambda n: (not n.listed, -n.merit, n.text))
    ranked = []
    for head, *synonyms in _concepts(names):
        score = head.score + sum(name.score for name in synonyms)
        if score >= MIN_ENTRY_SCORE and head.text not in visibility.unwanted:
            aliases = tuple(name.text for name in synonyms if name.text not in visibility.unwanted)
            order = (list(ENTRY_TYPES).index(head.meaning.pos), -score, head.text)
            ranked.append((order, Entry(head.text, ENTRY_TYPES[head.meaning.pos], aliases)))
    return [entry for _, entry in sorted(ranked)]


def _names(usage: Usage, visibility: Visibility) -> Iterator[_Name]:
    wordnet = usage.wordnet
    for word, pos in dict.fromkeys((w, s.pos) for s in wordnet.synsets.values() for w in s.words):
        if pos not in ENTRY_TYPES or not _PLAIN_WORD.fullmatch(word):
            continue
        if not (weights := visibility.weights(word, pos)):
            continue
        shares = usage.shares(word, pos)
        visible_share = sum(shares[synset] for synset in weights)
        score = usage.frequency(word, pos) * sum(shares[synset] * weights[synset] for synset in weights)
        if visible_share >= MIN_VISIBLE_SHARE and score >= MIN_NAME_SCORE:
            meaning = max(weights, key=shares.__getitem__)
            listed = visibility.is_listed(word, pos)
            yield _Name(wordnet.spelling(word, pos), meaning, shares, score, listed)


def _concepts(names: list[_Name]) -> list[list[_Name]]:
    """Group names, given best first. One that often means something else stands alone."""
    by_letters: dict[str, list[_Name]] = {}
    by_meaning: dict[Synset, list[_Name]] = {}
    concepts: list[list[_Name]] = []
    taken = set()
    for name in names:
        if name.text.lower() in taken:
            continue
        taken.add(name.text.lower())
        letters = re.sub("[ -]", "", name.text.lower())
        concept = by_letters.get(letters)
        if concept is None and name.meaning in by_meaning and name.usually_means(by_meaning[name.meaning][0]):
            concept = by_meaning[name.meaning]
        if concept is None:
            concepts.append(concept := [])
        concept.append(name)
        by_letters[letters] = concept
        by_meaning.setdefault(name.meaning, concept)
    return concepts
