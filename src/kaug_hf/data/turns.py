"""The turns of one row, in any of the usual chat formats."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from kaug_hf.data.layouts.record import FILE_COLUMNS
from kaug_hf.data.limits import check_text
from kaug_hf.data.tables import Row, as_list
from kaug_hf.data.text import clean_text
from kaug_hf.errors import InputError

_CHAT_COLUMNS = ("conversations", "conversation", "messages", "texts")
_PAIRS = (("question", "answer"), ("prompt", "completion"), ("user", "assistant"))
FIRST_COLUMNS = (*_CHAT_COLUMNS, *(asked for asked, _ in _PAIRS))
_ROLES = {"human": "user", "user": "user", "gpt": "assistant", "assistant": "assistant", "system": "system"}
MARKER = "<image>"


class Turn(NamedTuple):
    role: str
    text: str
    images: int = 0  # that come before the text


def is_conversation(columns: Any) -> bool:
    names = set(columns)
    return not names.isdisjoint(_CHAT_COLUMNS) or any(names.issuperset(pair) for pair in _PAIRS)


def read_turns(row: Row) -> tuple[list[Turn], list[Any]]:
    """The turns up to the last answer, and the image cells: those within the turns, or else the row's."""
    turns, cells = [], []
    for role, content in _messages(row):
        text, images = "", 0
        for part in content if isinstance(content, list) else [content]:
            if not isinstance(part, dict):
                text += "" if part is None else str(part)
            elif part.get("type", "text") == "text":
                text += f"\n{part.get('text') or ''}"
            elif part["type"] in ("image", "image_url"):
                images += 1
                cell = next(filter(None, map(part.get, ("image", "path", "url", "image_url"))), None)
                cells += [cell.get("url", cell) if isinstance(cell, dict) else cell] if cell else []
            else:
                raise InputError(f"{row.where}: a message holds {part['type']}; KAug reads images and text")
        if role == "user" and not images:
            # As in LLaVA's training, the image moves to the front of its turn.
            text, images = re.subn(rf"{MARKER}\n?", "", text)
        turns.append(Turn(role, _clean(text, f"{row.where}: a message"), images))
    # A greeting before the first question answers nothing.
    asked = next((index for index, turn in enumerate(turns) if turn.role == "user"), len(turns))
    turns[:asked] = [turn for turn in turns[:asked] if turn.role == "system"]
    while turns and not (turns[-1].role == "assistant" and turns[-1].text):
        turns.pop()
    return turns, cells or as_list(row.first(("images", *FILE_COLUMNS)))


def _clean(text: str, where: str) -> str:
    """As a caption is cleaned, but keeping the lines and indents of lists and code."""
    lines = check_text(text, where).splitlines()
    return "\n".join(line[: len(line) - len(line.lstrip(" \t"))] + clean_text(line) for line in lines).strip()


def _messages(row: Row) -> Iterator[tuple[str, Any]]:
    chat = row.first(_CHAT_COLUMNS) or [row]
    if not isinstance(chat, list) or not all(isinstance(message, dict) for message in chat):
        raise InputError(f"{row.where}: the conversation is not a list of messages; save the dataset as JSON")
    for message in chat:
        if pair := next((pair for pair in _PAIRS if pair[0] in message), None):
            for role, content in zip(("user", "assistant"), map(message.get, pair), strict=True):
                if isinstance(content, list) and all(
                    isinstance(one, dict) and "role" in one for one in content
                ):
                    yield from _messages(Row({"messages": content}, row.where)) if content else ()
                else:
                    yield role, content
        elif message is not row:
            written = message.get("role") or message.get("from")
            if (role := _ROLES.get(str(written).strip().lower(), "")) == "":
                raise InputError(f"{row.where}: unknown role {written!r}; use user, assistant or system")
            yield role, message.get("content", message.get("value"))
