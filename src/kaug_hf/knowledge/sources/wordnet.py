"""WordNet's database files, as Debian's `wordnet-base` installs them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kaug_hf.errors import InputError
from kaug_hf.knowledge.entry import Entry

DEFAULT_FOLDER = Path("/usr/share/wordnet")
ENTRY_TYPES = {"noun": "object", "adj": "attribute", "verb": "action"}

_POS_BY_LETTER = {"n": "noun", "v": "verb", "a": "adj", "s": "adj", "r": "adv"}
_SENSE_KEY_DIGITS = {"n": 1, "v": 2, "a": 3, "r": 4, "s": 5}
_OFFENSIVE_DOMAINS = {"ethnic slur", "disparagement", "obscenity"}
_POSITION_MARK = re.compile(r"\((?:a|p|ip)\)")

SynsetId = tuple[str, int]


@dataclass(frozen=True, eq=False)
class Synset:
    """One meaning, and the words that have it.

    Args:
        pos: `noun`, `verb`, `adj` or `adv`.
        category: The number of its lexicographer file, such as 5 for animals.
        words: Its names, the conventional one first.
        sense_keys: For each word, its sense key less the head adjective.
        links: Pointer symbols, such as `@` for a hypernym, with their targets.
        satellite: Whether it is an adjective filed under a head adjective.
    """

    pos: str
    category: int
    words: tuple[str, ...]
    sense_keys: tuple[str, ...]
    links: tuple[tuple[str, SynsetId], ...]
    satellite: bool
    gloss: str


class WordNet:
    """The synsets, sense order, sense counts and irregular forms in a WordNet 3 folder."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or DEFAULT_FOLDER
        self.synsets: dict[SynsetId, Synset] = {}
        self._senses: dict[tuple[str, str], list[Synset]] = {}
        try:
            for pos in ("noun", "verb", "adj", "adv"):
                self.synsets.update(_parse_synset(line) for line in self._lines(f"data.{pos}"))
                for fields in map(str.split, self._lines(f"index.{pos}")):
                    senses = [self.synsets[pos, int(offset)] for offset in fields[-int(fields[2]) :]]
                    self._senses[_plain(fields[0]), pos] = senses
            self._counts = {
                _POSITION_MARK.sub("", key): int(count)
                for key, _, count in map(str.split, self._lines("cntlist.rev"))
            }
            self._irregular = {pos: self._irregular_forms(pos) for pos in ("noun", "verb")}
        except InputError:
            raise
        except (ValueError, LookupError) as error:
            raise InputError(
                f"{self.folder} holds a damaged WordNet database ({error!r}); reinstall wordnet-base"
            ) from error

    def senses(self, word: str, pos: str) -> list[Synset]:
        """The word's meanings, commonest first."""
        return self._senses.get((word.lower(), pos), [])

    def linked(self, synset: Synset, *symbols: str) -> list[Synset]:
        return [self.synsets[target] for symbol, target in synset.links if symbol in symbols]

    def subtree(self, *roots: Synset) -> set[Synset]:
        """The roots and every kind of them. Named instances, such as Paris, are left out."""
        found: set[Synset] = set()
        level = set(roots)
        while level:
            found |= level
            level = {kind for synset in level for kind in self.linked(synset, "~")} - found
        return found

    def is_offensive(self, synset: Synset) -> bool:
        return any(domain.words[0] in _OFFENSIVE_DOMAINS for domain in self.linked(synset, ";u"))

    def count(self, word: str, synset: Synset) -> int:
        """How often the SemCor corpus uses the word with this meaning."""
        head = ":"
        if synset.satellite:
            lemma, _, rest = self.linked(synset, "&")[0].sense_keys[0].partition("%")
            head = f"{lemma}:{rest[-2:]}"
        keys = {k for w, k in zip(synset.words, synset.sense_keys, strict=True) if w.lower() == word.lower()}
        return sum(self._counts.get(f"{key}:{head}", 0) for key in keys)

    def spelling(self, word: str, pos: str) -> str:
        """The word as an entry's text. Verbs take their -ing form: `sit down` gives `sitting down`."""
        if pos != "verb":
            return word
        first, space, rest = word.partition(" ")
        regular = re.sub(r"(?<=.[^eoy])e$", "", first) + "ing"
        irregular = (form for form in self._irregular["verb"].get(first, ()) if form.endswith("ing"))
        return next(irregular, regular) + space + rest

    def plurals(self, noun: str) -> list[str]:
        """Every spelling that the plural may have."""
        regular = re.sub(r"(s|x|z|ch|sh)$", r"\1e", re.sub(r"(?<=[^aeiou])y$", "ie", noun)) + "s"
        return [re.sub(r"mans$", "men", regular), *self._irregular["noun"].get(noun, ())]

    def _irregular_forms(self, pos: str) -> dict[str, list[str]]:
        forms = defaultdict(list)
        for form, *lemmas in map(str.split, self._lines(f"{pos}.exc")):
            for lemma in lemmas:
                forms[_plain(lemma)].append(_plain(form))
        return dict(forms)

    def _lines(self, name: str) -> list[str]:
        path = self.folder / name
        if not path.is_file():
            raise InputError(
                f"WordNet's {name} is not in {self.folder}; run `apt install wordnet-base`, "
                "or give the folder that holds it"
            )
        # The licence at the top of each file is indented.
        return [line for line in path.read_text(encoding="utf-8").splitlines() if line[:1].strip()]


def read_wordnet(folder: Path | None = None) -> Iterator[Entry]:
    """Every physical-entity noun, adjective and verb, less the meanings that WordNet marks as offensive.

    Meanings that share their first word become one entry, since they would get the same key.
    A synonym becomes an alias of its commonest meaning alone.
    """
    wordnet = WordNet(folder)
    physical = wordnet.subtree(*wordnet.senses("physical entity", "noun"))
    inoffensive = [synset for synset in wordnet.synsets.values() if not wordnet.is_offensive(synset)]
    for pos, entry_type in ENTRY_TYPES.items():
        spell = partial(wordnet.spelling, pos=pos)
        synsets = [s for s in inoffensive if s.pos == pos and (pos != "noun" or s in physical)]
        aliases: dict[str, list[str]] = {spell(synset.words[0]): [] for synset in synsets}
        for synset in synsets:
            aliases[spell(synset.words[0])] += [
                spell(word)
                for word in synset.words[1:]
                if spell(word) not in aliases and wordnet.senses(word, pos)[0] is synset
            ]
        yield from (Entry(text, entry_type, tuple(names)) for text, names in aliases.items())


def _plain(lemma: str) -> str:
    return lemma.replace("_", " ")


def _parse_synset(line: str) -> tuple[SynsetId, Synset]:
    record, _, gloss = line.partition("|")
    offset, category, letter, word_count, *fields = record.split()
    end = 2 * int(word_count, 16)
    lemmas = [_POSITION_MARK.sub("", lemma) for lemma in fields[:end:2]]
    pointers = range(end + 1, end + 1 + 4 * int(fields[end]), 4)
    synset = Synset(
        pos=_POS_BY_LETTER[letter],
        category=int(category),
        words=tuple(map(_plain, lemmas)),
        sense_keys=tuple(
            f"{lemma.lower()}%{_SENSE_KEY_DIGITS[letter]}:{category}:{int(number, 16):02}"
            for lemma, number in zip(lemmas, fields[1:end:2], strict=True)
        ),
        links=tuple((fields[i], (_POS_BY_LETTER[fields[i + 2]], int(fields[i + 1]))) for i in pointers),
        satellite=letter == "s",
        gloss=gloss.strip(),
    )
    return (synset.pos, int(offset)), synset
