"""Reading whole captions beside images, as pre-training and matching do."""

from typing import NamedTuple

import torch
from torch import Tensor

from kaug_hf.modeling.clmiu.config import CLMIUConfig
from kaug_hf.modeling.clmiu.stream import Context, Stream
from kaug_hf.modeling.layers.positions import IGNORE, causal_mask, teacher_inputs


class Pairs(NamedTuple):
    """Captions from [CLS] to [SEP], one a row, and the image that each is read with."""

    ids: Tensor
    real: Tensor
    images: Tensor


class PairReading(NamedTuple):
    words: Tensor  # (captions, tokens, size)
    image_levels: list[Tensor]  # by layer, (passes, image tokens, size)
    passes: Tensor  # each caption's row of those


def unpack(labels: Tensor, images: int, config: CLMIUConfig) -> Pairs:
    """The captions in `labels`, whose rows divide evenly among the images."""
    _, positions = teacher_inputs(labels, config.bos_token_id, config.eos_token_id, config.pad_token_id)
    real = labels != IGNORE
    starts = real & (positions == 0)
    captions = starts.flatten().cumsum(0).view_as(labels) - 1
    width = int(positions[real].max()) + 2
    ids = labels.new_full((int(starts.sum()), width + -width % 8), IGNORE)
    ids[:, 0] = config.bos_token_id
    ids[captions[real], positions[real] + 1] = labels[real]
    owners = starts.nonzero()[:, 0] // (len(labels) // images)
    return Pairs(ids.masked_fill(ids == IGNORE, config.pad_token_id), ids != IGNORE, owners)


def read_pairs(stream: Stream, context: Context, pairs: Pairs, causal: bool = False) -> PairReading:
    """With a remembered context, an image's captions lie end to end in one row, each blind to the others.

    Otherwise each pair is one sequence, in which the image sees the text.
    """
    ids, real, images = pairs
    columns = torch.arange(ids.shape[1], device=ids.device).expand_as(ids)
    if context.layers is None:
        reading = stream.read(context.take(images), ids, real)
        return PairReading(reading.words, reading.image_levels, torch.arange(len(ids), device=ids.device))
    before = ((images[:, None] == images).tril(-1) * real.sum(1)).sum(1, keepdim=True)
    rows, places = images[:, None].expand_as(ids), (before + columns) * real
    width = int(places.max()) + 1
    packed = ids.new_full((context.images, width + -width % 8), stream.pad_id)
    positions = torch.zeros_like(packed)
    packed[rows[real], places[real]], positions[rows[real], places[real]] = ids[real], columns[real]
    mask = causal_mask(positions, 0)
    reading = stream(context, packed, positions, mask if causal else mask | mask.mT)
    return PairReading(reading.words[rows, places], reading.image_levels, images)
