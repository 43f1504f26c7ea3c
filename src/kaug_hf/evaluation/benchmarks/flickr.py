"""Flickr8k and Flickr30k captions."""

from pathlib import Path

from kaug_hf.errors import InputError
from kaug_hf.evaluation.benchmark import Item
from kaug_hf.evaluation.benchmarks.captions import Captions


class Flickr8k(Captions):
    name = "flickr8k"
    hub_id = "jxie/flickr8k"
    size = 1000
    prompt = "Provide a one-sentence caption for the provided image."
    new_tokens = 64


class Flickr30k(Flickr8k):
    name = "flickr30k"
    hub_id = "lmms-lab-encoder/flickr30k"

    def read(self, source: str | Path | None, split: str | None = None) -> tuple[list[Item], str | None]:
        items, found = super().read(source, split)
        # The official files have no splits, and copies on the Hub may call all 31,783 photos the test set.
        if len(items) > 2 * self.size and split != "train":
            raise InputError(
                f"{source or self.hub_id} would score {len(items):,} photos, training photos among them; "
                "give Karpathy's dataset_flickr30k.json, which names the 1,000 for testing"
            )
        return items, found
