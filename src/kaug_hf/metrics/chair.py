"""CHAIR (Rohrbach et al., 2018): how often a caption names an object that is not in the photo."""

import re
from collections.abc import Iterable
from pathlib import Path

from kaug_hf.errors import InputError
from kaug_hf.metrics.counts import Counts, Scores, percent
from kaug_hf.metrics.tokenizer import tokenize

OWN_SYNONYMS = Path(__file__).with_name("coco_synonyms.txt")

_ANIMALS = (
    "animal",
    "bear",
    "bird",
    "cat",
    "cow",
    "cub",
    "dog",
    "elephant",
    "giraffe",
    "horse",
    "sheep",
    "zebra",
)
# In these phrases the first word is no mention of its own: a baby elephant is not a person.
_PHRASES = {f"{age} {animal}": animal for age in ("baby", "adult") for animal in _ANIMALS} | {
    "passenger jet": "jet",
    "passenger train": "train",
    "toilet seat": "toilet",
    "train track": "",
    "home plate": "",
}
_ENDINGS = (
    ("", "s"),
    ("", "es"),
    ("y", "ies"),
    ("f", "ves"),
    ("fe", "ves"),
    ("man", "men"),
    ("child", "children"),
    ("goose", "geese"),
    ("mouse", "mice"),
)
_TAKES_ES = re.compile(r"(s|x|z|ch|sh|o)es$")  # "cares" is not the plural of "car"


class Synonyms:
    """Finds the objects that a text mentions.

    Args:
        lines: For each object class, its name and then its other names, separated by commas.
    """

    def __init__(self, lines: Iterable[str] | None = None) -> None:
        self.classes: dict[str, str] = {}
        for line in OWN_SYNONYMS.read_text(encoding="utf-8").splitlines() if lines is None else lines:
            names = [name for cell in re.split("[,;\t]", line) if (name := " ".join(tokenize(cell)))]
            if names and not line.startswith("#"):
                self.classes |= dict.fromkeys(names, names[0])
        if not self.classes:
            raise InputError("the synonym list is empty; give one line of names for each object class")
        words = {word for name in (*self.classes, *_PHRASES) for word in name.split()}
        self._singular = {
            plural: word
            for word in sorted(words)
            for end, new in _ENDINGS
            if word.endswith(end) and (plural := word.removesuffix(end) + new)
            if new != "es" or _TAKES_ES.search(plural)
        }
        self._names = {self._stem(name): name for name in (*self.classes, *_PHRASES)}

    def _stem(self, text: str) -> tuple[str, ...]:
        return tuple(self._singular.get(word, word) for word in tokenize(text))

    def mentions(self, text: str) -> list[str]:
        """The class of each mention, repeats included. The longest name at each word wins."""
        words, names, start = self._stem(text), [], 0
        while start < len(words):
            length = next((n for n in (3, 2) if words[start : start + n] in self._names), 1)
            if name := self._names.get(words[start : start + length]):
                names.append(_PHRASES.get(name, name))
            start += length
        if "toilet" in names:
            names = [name for name in names if name != "seat"]
        return [self.classes[name] for name in names if name in self.classes]

    def counts(self, caption: str, objects: Iterable[str], references: Iterable[str] = ()) -> Counts:
        """What is really there is the labelled `objects` and whatever the reference captions mention."""
        truth = {found for text in references for found in self.mentions(text)}
        for label in objects:
            if (name := " ".join(tokenize(label.replace("_", " ")))) not in self.classes:
                raise InputError(
                    f"the synonym list has no object {label!r}; add a line for it, with --synonyms"
                )
            truth.add(self.classes[name])
        mentions = self.mentions(caption)
        false = sum(name not in truth for name in mentions)
        return {
            "captions": 1,
            "false_captions": false > 0,
            "mentions": len(mentions),
            "false_mentions": false,
            "objects": len(truth),
            "found_objects": len(truth.intersection(mentions)),
            "words": len(caption.split()),
        }


def chair_scores(sums: Counts) -> Scores:
    return {
        "chair_s": percent(sums["false_captions"], sums["captions"]),
        "chair_i": percent(sums["false_mentions"], sums["mentions"]),
        "recall": percent(sums["found_objects"], sums["objects"]),
        "mean_words": sums["words"] / sums["captions"],
    }
