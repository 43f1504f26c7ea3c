"""HAAV's speed at the paper's size, from random features, against the authors' code.

The authors' rates were measured in float32 on 2 cores that multiply 2048² matrices at 219 GFLOP/s.
They are scaled by this machine's figure.
"""

import statistics
import time
from collections.abc import Callable

import torch

from kaug_hf import HAAVConfig, HAAVModel
from kaug_hf.convert.authors import word_tokenizer
from kaug_hf.training.presets import load_preset
from kaug_hf.training.self_critical import CiderReward, self_critical_inputs

AUTHORS_GFLOPS, AUTHORS_IMAGES, AUTHORS_CAPTIONS, AUTHORS_SELF_CRITICAL = 219, 1.15, 7.1, 0.59
SHAPES = {"objects": (50, 2054), "grid": (50, 768), "text_whole": (1, 64, 768), "text_five": (5, 16, 768)}
STEPS = 20


def seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The median time, after a warm-up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def paper_model() -> HAAVModel:
    return HAAVModel(HAAVConfig(**load_preset("modeling", "haav-paper")))


def features(images: int) -> dict[str, torch.Tensor]:
    return {name: torch.randn(images, *shape) for name, shape in SHAPES.items()}


def beam_search_rate(dtype: torch.dtype, images: int) -> float:
    """Images a second, with 5 beams that all run the full 20 steps."""
    model, inputs = paper_model().to(dtype).eval(), features(images)
    options = {"num_beams": 5, "min_new_tokens": STEPS, "max_new_tokens": STEPS}
    return images / seconds(lambda: model.generate(features=inputs, **options))


def training_rate(dtype: torch.dtype, images: int) -> float:
    """Captions a second, forward and backward, for 50 of 13 tokens, dropout and contrastive loss on."""
    model, inputs = paper_model().train(), features(images)
    labels = torch.randint(4, model.config.vocab_size, (images, 50 // images, 13))
    labels[..., -1] = model.config.eos_token_id

    def step() -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
            loss = model(features=inputs, labels=labels.flatten(1)).loss
        loss.backward()
        model.zero_grad()

    return 50 / seconds(step, repeats=5)


def self_critical_rate(dtype: torch.dtype, images: int) -> float:
    """Images a second: a search whose 5 beams run all 20 steps, the reward, then forward and backward."""
    model = paper_model().train()
    tokenizer = word_tokenizer([f"w{index}" for index in range(model.config.vocab_size)])
    corpus = [tokenizer.batch_decode(torch.randint(4, 1000, (5, 11))) for _ in range(1000)]
    reward, batch = CiderReward(corpus), {"features": features(images), "references": corpus[:images]}
    search = {"num_beams": 5, "num_return_sequences": 5, "min_new_tokens": STEPS, "max_new_tokens": STEPS}

    def step() -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
            loss = model(**self_critical_inputs(model, tokenizer, reward, batch, search)).loss
        loss.backward()
        model.zero_grad()

    return images / seconds(step, repeats=3)


def main() -> None:
    torch.manual_seed(0)
    matrix = torch.randn(2048, 2048)
    gflops = 2 * 2048**3 / seconds(lambda: matrix @ matrix, repeats=15) / 1e9
    scale = gflops / AUTHORS_GFLOPS
    print(f"| HAAV at paper size, from features; {gflops:.0f} GFLOP/s | bfloat16 | float32 |\n|---|---|---|")
    for work, unit, rate, authors, sizes in (
        ("Beam 5, 20 steps, {} images", "images", beam_search_rate, AUTHORS_IMAGES, (10, 50)),
        ("Cross-entropy, 50 captions of {} images", "captions", training_rate, AUTHORS_CAPTIONS, (10, 50)),
        ("Self-critical, {} images", "images", self_critical_rate, AUTHORS_SELF_CRITICAL, (4, 16)),
    ):
        for images in sizes:
            rates = [rate(dtype, images) for dtype in (torch.bfloat16, torch.float32)]
            cells = " | ".join(f"{one:.1f} {unit}/s, {one / authors / scale:.1f}×" for one in rates)
            print(f"| {work.format(images)} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
