"""The concept vocabulary: the nouns and verbs of English captions, as lemmas."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from kaug_hf.errors import require
from kaug_hf.knowledge.entry import Entry

_WORD = re.compile(r"[^\W\d_]{2,}|\ba\b")
_ARTICLES = {"a", "an", "the", "his", "her", "its", "their"}
# The dictionary lists these as nouns.
_FUNCTION_WORDS = _ARTICLES | set(
    """he she it they we you him them us me my our your who what which this that these those there each other
    others another both some any all something someone somebody itself himself herself themselves
    while""".split()  # noqa: SIM905
)
# A word that follows an article this often is a noun: "a building", though "building" is also a verb.
_NOUN_SHARE = 0.25


class Concept(NamedTuple):
    """A lemma, the words that name it, and the store entry by which a photo finds it."""

    name: str
    forms: tuple[str, ...]
    entry: Entry


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def find_concepts(captions: Iterable[str], min_count: int) -> list[Concept]:
    """Every noun and verb lemma that the captions use `min_count` times, commonest first."""
    lemminflect = require("lemminflect", "graph")
    counts: Counter[str] = Counter()
    after_article: Counter[str] = Counter()
    for words in map(words_of, captions):
        counts.update(words)
        after_article.update(word for before, word in pairwise(words) if before in _ARTICLES)
    forms: defaultdict[str, Counter[str]] = defaultdict(Counter)
    as_verb: Counter[str] = Counter()
    for word, count in counts.items():
        lemmas = lemminflect.getAllLemmas(word)
        is_noun = after_article[word] >= _NOUN_SHARE * count
        if word in _FUNCTION_WORDS or {"ADJ", "ADV", "AUX"} & set(lemmas) or not (lemmas or is_noun):
            continue
        is_verb = "VERB" in lemmas and ("NOUN" not in lemmas or (word.endswith("ing") and not is_noun))
        lemma = lemmas.get("VERB" if is_verb else "NOUN", [word])[0]
        forms[lemma][word] = count
        as_verb[lemma] += count * is_verb
    concepts = []
    for lemma, uses in sorted(forms.items(), key=lambda item: (-item[1].total(), item[0])):
        if uses.total() >= min_count:
            entry = Entry(lemma, "object")
            if 3 * as_verb[lemma] > uses.total():  # "runs" was counted as a noun
                entry = Entry(lemminflect.getInflection(lemma, "VBG")[0], "action")
            concepts.append(Concept(lemma, tuple(sorted({*uses, entry.text})), entry))
    return concepts
