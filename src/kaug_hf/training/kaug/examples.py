"""KAug's training examples. One example is a few conversations about the same photos."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from kaug_hf.data.captions import load_captions
from kaug_hf.data.conversations import Conversation, Photo, load_conversations
from kaug_hf.data.turns import Turn
from kaug_hf.errors import InputError
from kaug_hf.evaluation.leaks import photo_name
from kaug_hf.knowledge.entry import Entry
from kaug_hf.knowledge.store import KnowledgeStore
from kaug_hf.training.consensus import consensus_weights

Example = Sequence[Conversation]

_VALIDATION_SHARE, _MAX_VALIDATION = 0.05, 200
# Flickr's captions come tokenised, and the host would learn to write them so.
_SPACE_BEFORE_STOP = re.compile(r" (?=(?:[.,]|'s|n't)(?: |$))")


def read_examples(
    source: str | Path, group_size: int, by_turn: bool, consensus: float
) -> tuple[list[Example], list[Example]]:
    """The training and validation examples of a dataset of conversations or of captions.

    Args:
        by_turn: Make each answer a conversation of its own, after the turns before it.
    """
    splits = load_conversations(source) or {
        name: list(_from_captions(split, consensus if name == "train" else 0))
        for name, split in load_captions(source).items()
        if name != "test"
    }
    if "train" not in splits:
        raise InputError(f"{source} has no training split; give a dataset that has one")
    if "validation" not in splits:
        splits["train"], splits["validation"] = _hold_out(splits["train"])
    train, validation = (
        _group(
            list(chain.from_iterable(map(_each_turn, splits[name]))) if by_turn else splits[name], group_size
        )
        for name in ("train", "validation")
    )
    return train, validation


def _from_captions(split: Any, consensus: float) -> Iterator[Conversation]:
    """A caption answers an empty question, which stands for the processor's caption prompt."""
    for index, (row, weights) in enumerate(
        zip(split, consensus_weights(split["captions"], consensus), strict=True)
    ):
        photo = Photo(f"{split.split}/{row['image_id']}", row["image_id"], partial(_image_of, split, index))
        for caption, weight in zip(row["captions"], weights.tolist(), strict=True):
            turns = (Turn("user", "", 1), Turn("assistant", _SPACE_BEFORE_STOP.sub("", caption)))
            yield Conversation((photo,), turns, True, weight)


def _image_of(split: Any, index: int) -> dict[str, Any]:
    return split[index]["image"]


def _hold_out(conversations: list[Conversation]) -> tuple[list[Conversation], list[Conversation]]:
    """Whole photos, chosen by a hash of the name, so that row order does not matter."""
    names = {photo.name for one in conversations for photo in one.photos}
    count = min(int(len(names) * _VALIDATION_SHARE), _MAX_VALIDATION)
    held = set(sorted(names, key=lambda name: hashlib.sha256(ascii(name).encode()).digest())[:count])
    parts: tuple[list[Conversation], list[Conversation]] = ([], [])
    for one in conversations:
        parts[any(photo.name in held for photo in one.photos)].append(one)
    return parts


def _each_turn(whole: Conversation) -> Iterator[Conversation]:
    for index, turn in enumerate(whole.turns):
        if turn.role == "assistant" and turn.text:
            turns = whole.turns[: index + 1]
            yield whole._replace(turns=turns, photos=whole.photos[: sum(one.images for one in turns)])


def _group(conversations: list[Conversation], size: int) -> list[Example]:
    by_photos = defaultdict(list)
    for index, one in enumerate(conversations):
        by_photos[tuple(photo.key for photo in one.photos) or index].append(one)
    return [
        group[start : start + size] for group in by_photos.values() for start in range(0, len(group), size)
    ]


def photos_of(examples: Sequence[Example]) -> dict[str, Photo]:
    return {photo.key: photo for example in examples for photo in example[0].photos}


def own_entries(examples: Sequence[Example], store: KnowledgeStore) -> Mapping[str, list[int]]:
    """For each photo's key, the entries that describe that photo: by its name, or by repeating its answers.

    A text from no image that several photos share is a label, which they are meant to retrieve.
    """
    by_name, images_of = defaultdict(set), defaultdict(list)
    for image, rows in store.source_images.items():
        by_name[photo_name(image)].update(rows)
        for row in rows:
            images_of[row].append(image)
    by_text = defaultdict(list)
    for row, (text, kind) in enumerate(zip(store.texts, store.table["type"].to_pylist(), strict=True)):
        if row in images_of or (kind in ("caption", "text") and row not in store.photo_ids):
            by_text[_SPACE_BEFORE_STOP.sub("", text)].append(row)
    answers: dict[str, set[str]] = defaultdict(set)
    for one in chain.from_iterable(examples):
        texts = {Entry(turn.text).text for turn in one.turns if turn.role == "assistant" and turn.text}
        for photo in one.photos:
            answers[photo.key].update(text for text in texts if text in by_text)
    uses = Counter(chain.from_iterable(answers.values()))
    own = {}
    for key, photo in photos_of(examples).items():
        same = {row for text in answers[key] for row in by_text[text] if row in images_of or uses[text] == 1}
        # A renamed photo is known by one caption, and its others go too.
        siblings = (store.source_images[image] for row in same for image in images_of.get(row, ()))
        own[key] = sorted(same.union(by_name.get(photo_name(photo.name), ()), *siblings))
    return own
