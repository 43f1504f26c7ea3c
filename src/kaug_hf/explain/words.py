"""From tokens to words, and how likely a model finds each."""

import unicodedata
from typing import Any, NamedTuple

import torch

from kaug_hf.inference.generation import write_ids


class Span(NamedTuple):
    text: str
    places: list[int]  # of its tokens, without those of any punctuation that clings to it


def word_spans(tokenizer: Any, ids: list[int], kept: str) -> list[Span]:
    """Each word's tokens, as far as the text that was `kept`. A Chinese character counts as a word."""
    words: list[list[tuple[str, list[int]]]] = []
    written, waiting = "", []
    room = len("".join(kept.split()).removesuffix("."))  # KAug may have added the full stop
    for place, token in enumerate(ids):
        if token in tokenizer.all_special_ids:
            continue
        waiting.append(place)
        text = tokenizer.decode(ids[: place + 1], skip_special_tokens=True)
        if text.endswith("\ufffd") and place + 1 < len(ids):  # some bytes of a character
            continue
        piece, is_apart = text[len(written) :], not words or written[-1:].isspace()
        if len("".join(written.split())) >= room and (piece[:1].isspace() or is_apart):
            break
        if piece.strip():
            is_wide = piece[0].isalnum() and unicodedata.east_asian_width(piece[0]) == "W"
            if is_apart or is_wide or piece[0].isspace():
                words.append([])
            words[-1].append((piece.strip(), waiting))
        written, waiting = text, []
    return [
        Span(
            "".join(piece for piece, _ in word),
            [place for piece, places in word if any(map(str.isalnum, piece)) for place in places]
            or word[0][1],
        )
        for word in words
    ]


def probabilities(model: Any, inputs: Any, ids: list[int], spans: list[Span]) -> list[float]:
    """Of each word after those before it. Going through `generate` serves every family alike."""
    if not spans:
        return []
    ids = ids[: spans[-1].places[-1] + 1]
    steps = iter(ids)
    _, output = write_ids(
        model,
        inputs,
        prefix_allowed_tokens_fn=lambda row, written: [next(steps)],
        max_new_tokens=len(ids),
        min_new_tokens=len(ids),
        num_beams=1,
        num_return_sequences=1,
        length_penalty=1.0,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    logits = torch.cat(output.logits).float().cpu()
    scores = logits.log_softmax(-1)[range(len(ids)), ids]
    return [float(scores[span.places].sum().exp()) for span in spans]
