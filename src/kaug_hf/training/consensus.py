"""Weights for captions: one that agrees with its photo's other captions counts for more."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from kaug_hf.metrics import DocumentFrequencies, cider_d, tokenize

# In CIDEr points. It keeps a caption that shares no word with the others in play.
_FLOOR = 5.0
_IMAGES_PER_CHUNK = 1000
_IMAGES_FOR_FREQUENCIES = 5000


def consensus_weights(captions: Sequence[Sequence[str]], power: float) -> Iterator[np.ndarray]:
    """For each photo, (a caption's CIDEr against the others) ** power, scaled to a mean of 1."""
    sample = list(islice(captions, 0, None, max(len(captions) // _IMAGES_FOR_FREQUENCIES, 1)))
    if len(sample) < 2:
        yield from (np.ones(len(group), np.float32) for group in captions)
        return
    frequencies = DocumentFrequencies([list(map(tokenize, group)) for group in sample])
    groups = iter(captions)
    while chunk := [list(map(tokenize, group)) for group in islice(groups, _IMAGES_PER_CHUNK)]:
        # A lone caption is compared with itself, and its weight comes to 1 whatever the score.
        others = [
            group[:index] + group[index + 1 :] or group for group in chunk for index in range(len(group))
        ]
        scores = cider_d([caption for group in chunk for caption in group], others, frequencies)
        for weights in np.split(
            (scores + _FLOOR) ** power, np.cumsum([len(group) for group in chunk[:-1]], dtype=int)
        ):
            yield (weights / weights.mean()).astype(np.float32)
