"""CLMIU's decoding with and without its caches, with random weights.

    python benchmarks/clmiu_speed.py

Five beams all run 20 steps. The frozen retriever, which both ways share, is left out.
Run it on an idle machine.
"""

import time

import torch

from kaug_hf import CLMIUConfig, CLMIUModel
from kaug_hf.runtime import best_dtype
from kaug_hf.training.presets import load_preset

SEARCH = {"num_beams": 5, "max_new_tokens": 20, "min_new_tokens": 20}


def compare(name: str, config: CLMIUConfig, features: dict[str, torch.Tensor], dtype: torch.dtype) -> None:
    model = CLMIUModel(config).to(dtype).eval()
    model.generate(features=features, **SEARCH)
    seconds = []
    for use_cache in (True, False):
        start = time.perf_counter()
        model.generate(features=features, use_cache=use_cache, **SEARCH)
        seconds.append(time.perf_counter() - start)
    cached, uncached = seconds
    print(f"{name}, {dtype}: {cached:.2f} s cached, {uncached:.2f} s uncached, {uncached / cached:.1f}×")


if __name__ == "__main__":
    best = best_dtype(torch.device("cpu"))
    small = {"grid": torch.randn(16, 49, 768), "image": torch.randn(16, 768)}
    for dtype in dict.fromkeys([torch.float32, best]):
        compare("clmiu, 16 photos", CLMIUConfig(), small, dtype)
    paper = CLMIUConfig(**load_preset("modeling", "clmiu-e"), views={"patches": {}}, vocab_size=30522)
    photo = {"patches": torch.randn(1, 280, 768), "patch_grid": torch.tensor([[14, 20]])}
    compare("clmiu-e, 1 photo", paper, photo, best)
