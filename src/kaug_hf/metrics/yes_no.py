"""The parsers and scores of POPE and MME, which read the same answer differently."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from kaug_hf.errors import InputError
from kaug_hf.metrics.counts import Counts, Scores, percent

_PERCEPTION = (
    "existence",
    "count",
    "position",
    "color",
    "posters",
    "celebrity",
    "scene",
    "landmark",
    "artwork",
    "OCR",
)
_COGNITION = ("commonsense_reasoning", "numerical_calculation", "text_translation", "code_reasoning")
MME_PARTS = {"perception": _PERCEPTION, "cognition": _COGNITION}
MME_SUBTASKS = {name.lower(): name for name in _PERCEPTION + _COGNITION}


def as_label(cell: Any, where: str) -> bool:
    word = str(cell).strip().lower()
    if word not in ("yes", "no"):
        raise InputError(f"{where}: the right answer is {cell!r}; give a label of yes or no")
    return word == "yes"


def says_yes(answer: str) -> bool:
    """LLaVA's rule for POPE: yes, unless the first sentence has the word no or not."""
    return {"No", "no", "not"}.isdisjoint(answer.partition(".")[0].replace(",", "").split(" "))


def pope_counts(answer: str, label: bool) -> Counts:
    said = says_yes(answer)
    opening = re.match(r"\s*(yes|no)\b", answer, re.IGNORECASE)
    return {
        "questions": 1,
        "right": said == label,
        "said_yes": said,
        "is_yes": label,
        "true_yes": said and label,
        "unclear_answers": not opening,
    }


def pope_scores(sums: Counts) -> Scores:
    return {
        "accuracy": percent(sums["right"], sums["questions"]),
        "precision": 100 * sums["true_yes"] / max(1, sums["said_yes"]),
        "recall": 100 * sums["true_yes"] / max(1, sums["is_yes"]),
        "f1": 200 * sums["true_yes"] / max(1, sums["said_yes"] + sums["is_yes"]),
        "yes_ratio": percent(sums["said_yes"], sums["questions"]),
    }


def mme_answer(answer: str) -> bool | None:
    """MME's rule: a lone y or n, or else yes or no within the first four characters."""
    text = answer.lower().strip().replace(".", "")
    if text == "y" or "yes" in text[:4]:
        return True
    return False if text == "n" or "no" in text[:4] else None


def mme_counts(answers: Sequence[str], labels: Sequence[bool], pairs: Sequence[Hashable]) -> list[Counts]:
    """By question. `pairs` names each one's image; a pair with a question unanswered is not both right."""
    said = list(map(mme_answer, answers))
    right = [one == label for one, label in zip(said, labels, strict=True)]
    sizes, rights = Counter(pairs), Counter(pair for pair, good in zip(pairs, right, strict=True) if good)
    if crowded := [pair for pair, size in sizes.items() if size > 2]:
        raise InputError(
            f"{crowded[0]} has {sizes[crowded[0]]} questions, and MME asks two; remove the repeats"
        )
    return [
        {
            "questions": 1,
            "right": good,
            "pairs": 1 / sizes[pair],
            "right_pairs": (rights[pair] == 2) / 2,
            "unclear_answers": one is None,
        }
        for one, good, pair in zip(said, right, pairs, strict=True)
    ]


def mme_scores(subtasks: Mapping[str, Counts]) -> Scores:
    """Each subtask out of 200, and their two sums, which are never added together."""
    scores = {
        name: 100 * (sums["right"] / sums["questions"] + sums["right_pairs"] / sums["pairs"])
        for name in MME_SUBTASKS.values()
        if (sums := subtasks.get(name))
    }
    found = {part: [scores[name] for name in names if name in scores] for part, names in MME_PARTS.items()}
    return {part: sum(values) if values else None for part, values in found.items()} | scores


def mme_subtask(name: Any, where: object) -> str:
    if known := MME_SUBTASKS.get(str(name).strip().lower()):
        return known
    raise InputError(f"{where}: MME has no subtask {name!r}; use its own names, such as existence or OCR")
