"""Text on its way into and out of a language model."""

import re
from typing import Any

# LLaVA and SmolVLM open a turn with plain words.
_TURN = re.compile(r"\b(USER|ASSISTANT|SYSTEM|User|Assistant|System):")
_QUESTION = re.compile(r"[^.?!:\n]*\?")
_SENTENCE_END = re.compile(
    r"""(?<!\d)(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St|Mt|Jr|vs))(?<!\bMrs)[.!?]["”')]*\s*$"""
)


def as_plain_text(text: str, tokenizer: Any) -> str:
    """Break up, with a space, whatever the model would read as an image or chat marker."""
    if markers := [token for token in tokenizer.added_tokens_encoder if len(token.strip()) > 1]:
        starts = "|".join(f"{re.escape(marker[0])}(?={re.escape(marker[1:])})" for marker in markers)
        text = re.sub(starts, r"\g<0> ", text)
    return _TURN.sub(r"\1 :", text)


def last_question(prompt: str) -> str:
    end = prompt.rfind("?") + 1
    return (_QUESTION.findall(prompt[max(0, end - 500) : end]) or [""])[-1]


def ends_sentence(text: str) -> bool:
    """Whether the text stops at a sentence's end, rather than in a number, a title or a quotation."""
    return text.count('"') % 2 == 0 and _SENTENCE_END.search(text) is not None


def as_sentence(text: str, ran_out: bool = False) -> str:
    """Give a caption its capital and its full stop.

    One that ran out of tokens loses its last phrase, and the repeats that usually caused it.
    """
    text = " ".join(text.split())
    if text and not re.search(r"""[.!?]["”')]*$""", text):
        whole = re.fullmatch(r"(.*\w)(,| and| with)( .*)?", text) if ran_out else None
        text = ", ".join(dict.fromkeys(whole[1].split(", "))) + "." if whole else text + "."
    return text[:1].upper() + text[1:]
