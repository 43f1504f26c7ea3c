"""Conversations and their cached photos to a batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from kaug_hf.data.conversations import Conversation
from kaug_hf.modeling.layers.positions import IGNORE
from kaug_hf.training.features import read_visual
from kaug_hf.training.kaug.answers import AnswerTokenizer
from kaug_hf.training.kaug.examples import Example

_TEXT_INPUTS = ("input_ids", "attention_mask", "qformer_input_ids", "qformer_attention_mask")


@dataclass
class ConversationCollator:
    """Args:
    files: Each photo's file in the `PhotoCache`.
    filler: A conversation with a photo. It joins a batch that has none, and counts for nothing, since
        DDP and ZeRO-3 need the same modules to run in every process.
    own_entries: Those that each photo must not retrieve.
    """

    tokenize: AnswerTokenizer
    files: Mapping[str, Path]
    filler: Conversation
    own_entries: Mapping[str, list[int]] = field(default_factory=dict)

    def __call__(self, examples: Sequence[Example]) -> dict[str, Any]:
        processor = self.tokenize.processor
        conversations = [one for example in examples for one in example]
        scored = len(conversations)
        if not any(one.photos for one in conversations):
            conversations.append(self.filler)
        photos = [photo for one in conversations for photo in one.photos]
        distinct = {photo.key: photo for photo in photos}
        cached = {key: read_visual(self.files[key]) for key in distinct}
        rows = [
            self.tokenize(one, [cached[photo.key]["ids"].tolist() for photo in one.photos])
            for one in conversations
        ]
        batch: dict[str, Any] = _pad([row["input_ids"] for row in rows], processor.tokenizer)
        for name, padding in (("labels", IGNORE), ("knowledge_mask", 0)):
            batch[name] = pad_sequence([torch.tensor(row[name]) for row in rows], True, padding)
        batch["labels"][scored:] = IGNORE
        batch["features"] = {"regions": torch.stack([cached[photo.key]["regions"] for photo in photos])}
        if "image" in cached[photos[0].key]:
            batch["features"]["image"] = [cached[photo.key]["image"] for photo in photos]
        else:
            images = [[processor.open_image(photo.read())] for photo in distinct.values()]
            pixels = processor.host(
                images=images, text=[processor.image_token] * len(images), padding=True, return_tensors="pt"
            )
            copies = [list(distinct).index(photo.key) for photo in photos]
            batch |= {name: value[copies] for name, value in pixels.items() if name not in _TEXT_INPUTS}
        if processor.has_qformer:
            asked = [
                row["qformer_input_ids"]
                for row, one in zip(rows, conversations, strict=True)
                for _ in one.photos
            ]
            batch |= {
                f"qformer_{name}": value
                for name, value in _pad(asked, processor.host.qformer_tokenizer).items()
            }
        return batch | {
            "is_caption": torch.tensor(
                [one.is_caption and processor.short_captions for one in conversations]
            ),
            "label_weights": torch.tensor([[one.weight] for one in conversations]),
            "own_entries": [self.own_entries.get(photo.key, []) for photo in photos],
            "loss_only": True,
        }


def _pad(rows: list[list[int]], tokenizer: Any) -> dict[str, torch.Tensor]:
    return dict(tokenizer.pad({"input_ids": rows}, padding_side="right", return_tensors="pt", verbose=False))
