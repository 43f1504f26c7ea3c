"""Text on its way into and out of a language model."""

import re
from typing import Any

# LLaVA and SmolVLM open a turn with plain words.
_TURN = re.compile(r"\b(USER|ASSISTANT|SYSTEM|User|Assistant|System):")
_USER_TURN = re.compile(r"\b(?:USER|User|Question):")
_REPLY = re.compile(r"\b(?:ASSISTANT|Assistant|Answer):")
_QUESTION = re.compile(
    r"[^.?!\n]*\?|(?:^|(?<=[.!\n]))\s*(?:is|are|was|were|do|does|did|can|has|how|wh\w+)\b[^.?!\n]*(?![^.!\n])",
    re.IGNORECASE,
)
_STOP = r"""[.!?]["”')]*"""
_SENTENCE_END = re.compile(rf"(?<!\d)(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St|Mt|Jr|vs))(?<!\bMrs){_STOP}\s*$")
# After a number or an initial, only the next word shows that the full stop ended a sentence.
_NEXT_SENTENCE = re.compile(rf"({_STOP})\s+(?:The|This|There|They|It|In|On|An?|He|She)\b.*", re.DOTALL)
_DANGLING = re.compile(r"(?:,|\s+(?:an?|the|and|or|with|of|in|on|at|to|by|next|its|his|her|is|are))+$")


def as_plain_text(text: str, tokenizer: Any) -> str:
    """Break up, with a space, whatever the model would read as an image or chat marker."""
    if markers := [token for token in tokenizer.added_tokens_encoder if len(token.strip()) > 1]:
        starts = "|".join(f"{re.escape(marker[0])}(?={re.escape(marker[1:])})" for marker in markers)
        text = re.sub(starts, r"\g<0> ", text)
    return _TURN.sub(r"\1 :", text)


def last_question(prompt: str) -> str:
    """The last question in the user's latest turn, with or without its question mark."""
    turn = _REPLY.split(_USER_TURN.split(prompt)[-1])[0]
    return (_QUESTION.findall(turn[-1000:]) or [""])[-1].strip()


def ends_sentence(text: str) -> bool:
    """Whether the text stops at a sentence's end, rather than in a number, a title or a quotation."""
    in_quotation = len(re.findall(r'(?<!\S)"', text)) > len(re.findall(r'(?<=\S)"', text))
    return not in_quotation and _SENTENCE_END.search(text) is not None


def has_sentence(text: str) -> bool:
    return ends_sentence(text) or _NEXT_SENTENCE.search(text) is not None


def as_sentence(text: str, ran_out: bool = False) -> str:
    """A caption's first sentence, with its capital and its full stop.

    One that ran out of tokens loses its unfinished phrase, and the repeats that usually caused it.
    """
    text = _NEXT_SENTENCE.sub(r"\1", " ".join(text.split()))
    if text and not re.search(f"{_STOP}$", text):
        if ran_out:
            phrases = text.split(", ")
            text = _DANGLING.sub("", ", ".join(dict.fromkeys(phrases[:-1] or phrases)))
        text += "."
    return text[:1].upper() + text[1:]
