"""What retrieval adds to a captioner, with paired bootstrap intervals, and how HAAV treats a noisy view.

python benchmarks/retrieval_gain.py DATASET MODEL [--without MODEL] [--store STORE] [--cache-dir DIR]
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from torch.utils.data import DataLoader, default_collate
from transformers import AutoModel, AutoProcessor

from kaug_hf.data.captions import load_captions
from kaug_hf.evaluation.benchmarks.captions import ends_mid_phrase
from kaug_hf.evaluation.leaks import refuse_leak
from kaug_hf.metrics import cider_d, tokenize
from kaug_hf.runtime import best_dtype
from kaug_hf.training.data import CachedCaptions
from kaug_hf.training.features import FeatureCache

CPU = torch.device("cpu")
ZEROED_SHARE = 0.8
NOISES = ("clean", "zeroed", "Gaussian", "scrambled")


class Run:
    def __init__(self, checkpoint: Path, split: Any, cache_dir: Path, store: Path | None = None) -> None:
        self.model, self.processor = (
            AutoModel.from_pretrained(checkpoint),
            AutoProcessor.from_pretrained(checkpoint),
        )
        if store:
            self.model.set_knowledge(store)
        refuse_leak(self.model.knowledge, dict(zip(split["image_id"], split["captions"], strict=True)))
        cache = FeatureCache(cache_dir / "features", self.model, self.processor, CPU)
        self.examples = CachedCaptions(split, cache)
        self.examples.retrieve(cache)
        self.model.to(best_dtype(CPU))

    def batches(self) -> Iterator[dict[str, torch.Tensor]]:
        yield from DataLoader(
            self.examples, 50, collate_fn=lambda rows: default_collate([r["features"] for r in rows])
        )

    def captions(self, wrong: bool = False) -> list[str]:
        texts = []
        for features in self.batches():
            if wrong:  # half a batch away, since neighbouring ids are often of one event
                features |= {
                    name: ids.roll(len(ids) // 2, 0)
                    for name, ids in features.items()
                    if name.endswith("_ids")
                }
            texts += self.processor.batch_decode(
                self.model.generate(features=features), skip_special_tokens=True
            )
        return texts

    @torch.no_grad()
    def view_weight(self, view: str, noise: str) -> float:
        """The last layer's mean weight for a view, over 50 photos' reference words."""
        views = self.model.read_views(features=next(self.batches()))
        vectors, draws = views[view], torch.Generator().manual_seed(0)
        if noise == "zeroed":  # the thesis's: the tokens stay, but say nothing
            views[view] = vectors * (torch.rand(*vectors.shape[:-1], 1, generator=draws) >= ZEROED_SHARE)
        elif noise == "Gaussian":
            views[view] = vectors + 3 * vectors.std() * torch.randn(vectors.shape, generator=draws).to(
                vectors
            )
        elif noise == "scrambled":  # a kind that training never shows
            views[view] = vectors[..., torch.randperm(vectors.shape[-1], generator=draws)]
        labels = self.processor(captions=list(self.examples.rows["captions"][:50])).labels
        layers = self.model(features=views, labels=labels, output_attentions=True).cross_attentions
        weights = layers[-1].float().mean(1)[labels >= 0].mean(0)
        return weights[list(self.model.config.view_sizes).index(view)].item()


def main(
    dataset: str,
    model: Path,
    without: Annotated[Path | None, typer.Option(help="The same training with no text views.")] = None,
    store: Annotated[Path | None, typer.Option(help="A store to swap in.")] = None,
    cache_dir: Path | None = None,
) -> None:
    splits = load_captions(dataset, make_validation=False)
    split = splits.get("validation") or splits["train"]
    with tempfile.TemporaryDirectory() as scratch:
        cache = cache_dir or Path(scratch)
        run = Run(model, split, cache)
        systems = {"Retrieval on": run.captions(), "From another photo": run.captions(wrong=True)}
        if without:
            systems["Trained without"] = Run(without, split, cache).captions()
        if store:
            systems["Swapped store"] = Run(model, split, cache, store).captions()
        if run.model.config.model_type == "haav":
            for view in run.model.config.view_sizes:
                weights = (f"{noise} {run.view_weight(view, noise):.3f}" for noise in NOISES)
                print(f"Weight of {view}:", ", ".join(weights))
    references = [list(map(tokenize, group)) for group in split["captions"]]
    scores = {name: cider_d(list(map(tokenize, texts)), references) for name, texts in systems.items()}
    draws = np.random.default_rng(0).integers(len(references), size=(2000, len(references)))
    print("| System | CIDEr | Less retrieval on, 95% interval | Ends mid-phrase |")
    for name, own in scores.items():
        difference = own - scores["Retrieval on"]
        low, high = np.percentile(difference[draws].mean(1), [2.5, 97.5])
        cut = np.mean(list(map(ends_mid_phrase, systems[name])))
        change = f"{difference.mean():+.1f} ({low:+.1f} to {high:+.1f})"
        print(f"| {name} | {own.mean():.1f} | {change} | {cut:.1%} |")


if __name__ == "__main__":
    typer.run(main)
