"""Self-critical training: raise the captions that score above their image's other candidates."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from kaug_hf.metrics import DocumentFrequencies, cider_d, tokenize
from kaug_hf.modeling.base import observed
from kaug_hf.modeling.layers.positions import IGNORE


class CiderReward:
    """CIDEr-D that counts the end token. Without it, "a dog on a" earns as much as a whole caption."""

    def __init__(self, references: Iterable[Sequence[str]]) -> None:
        self.frequencies = DocumentFrequencies([_ended(group) for group in references])

    def __call__(
        self, captions: Sequence[str], ended: Sequence[bool], references: Sequence[Sequence[str]]
    ) -> Tensor:
        """(images, candidates), on CIDEr's own scale. An image's candidates are consecutive."""
        each = len(captions) // len(references)
        candidates = [
            _with_end(text) if end else tokenize(text) for text, end in zip(captions, ended, strict=True)
        ]
        targets = [group for group in map(_ended, references) for _ in range(each)]
        return torch.as_tensor(cider_d(candidates, targets, self.frequencies) / 100).float().view(-1, each)


def _ended(captions: Sequence[str]) -> list[list[str]]:
    return list(map(_with_end, captions))


def _with_end(caption: str) -> list[str]:
    # The metric drops punctuation, so the end token carries the full stop, or training would lose it.
    stop = "".join(mark for mark in caption.rstrip()[-1:] if not mark.isalnum())
    return [*tokenize(caption), f"the end{stop}"]  # no real token has a space in it


def self_critical_inputs(
    model: Any, tokenizer: Any, reward: CiderReward, batch: dict[str, Any], search: dict[str, Any]
) -> dict[str, Any]:
    """Search without gradients, and return the inputs of one pass whose loss is the policy gradient's.

    Args:
        batch: The model's image inputs, and each image's `references`.
        search: `generate`'s options, which must return several sequences.
    """
    images = {
        name: value for name, value in batch.items() if name not in ("references", "labels", "label_weights")
    }
    views = model.read_views(**{name: images[name] for name in images if name != "unlabelled"})
    captioned = {name: view[: len(batch["references"])] for name, view in views.items()}
    with observed(model):
        sequences = model.generate(features=captioned, **search)
        bias = model.word_bias(captioned)
    inputs = score_candidates(sequences, tokenizer, reward, batch["references"])
    if bias is not None:
        # As in the search, a token is nudged only until the caption has it.
        bias = bias.repeat_interleave(len(sequences) // len(bias), 0)[:, None]
        written = torch.zeros(*inputs["labels"].shape, bias.shape[-1], dtype=torch.bool, device=bias.device)
        written = written.scatter_(2, sequences[:, :-1, None], True).cummax(1).values
        inputs["word_bias"] = bias.masked_fill(written, 0)
    return {**images, "pixel_values": None, "detector_pixel_values": None, "features": views, **inputs}


def score_candidates(
    sequences: Tensor, tokenizer: Any, reward: CiderReward, references: Sequence[Sequence[str]]
) -> dict[str, Any]:
    """`labels`, and `label_weights` that make the loss the mean of -advantage × mean log-probability."""
    words = sequences[:, 1:]
    ends = words == tokenizer.eos_token_id
    real = ends.cumsum(1) - ends.long() == 0
    texts = tokenizer.batch_decode(words.masked_fill(~real, tokenizer.pad_token_id), skip_special_tokens=True)
    rewards = reward(texts, ends.any(1).tolist(), references).to(words.device)
    # Against the mean of the image's other candidates; differences make equal rewards give exactly 0.
    advantages = (rewards[:, :, None] - rewards[:, None]).sum(2) / (rewards.shape[1] - 1)
    lengths = real.sum(1, keepdim=True)
    weights = advantages.view(-1, 1) * real * lengths.float().mean() / lengths
    return {"labels": words.masked_fill(~real, IGNORE), "label_weights": weights, "regularize": False}
