"""JPEG to caption: KAug against its stock host, at the same tiling, precision, batch and length.

python benchmarks/knowledge_cost.py PHOTOS
"""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch
import typer
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

import kaug_hf
from kaug_hf.data.images import find_images
from kaug_hf.modeling.kaug.model import DEFAULT_HOST


def seconds(work: Callable[[list[Path]], None], photos: list[Path]) -> float:
    start = time.perf_counter()
    work(photos)
    return (time.perf_counter() - start) / len(photos)


def main(folder: Path, tokens: int = 14, rounds: int = 3) -> None:
    model, processor = kaug_hf.load()
    stock = AutoModelForImageTextToText.from_pretrained(DEFAULT_HOST, dtype=model.dtype).to(model.device)
    stock_processor = AutoProcessor.from_pretrained(DEFAULT_HOST, do_image_splitting=False)
    prompt = processor.prompt(processor.caption_prompt) + processor.caption_lead
    length = {"min_new_tokens": tokens, "max_new_tokens": tokens}

    def ours(photos: list[Path]) -> None:
        model.generate(**processor(photos, return_tensors="pt").to(model.device), **length).cpu()

    def host(photos: list[Path]) -> None:
        images = [[Image.open(photo)] for photo in photos]
        inputs = stock_processor(images=images, text=[prompt] * len(images), return_tensors="pt")
        stock.generate(**inputs.to(model.device), **length).cpu()

    photos = find_images(folder)
    print(f"{model.dtype}, {torch.get_num_threads()} threads\n| Batch | Host, s per caption | KAug | Ratio |")
    for work in (host, ours):
        work(photos[-1:])
    for size in (1, 16):
        batches = [photos[i * size : (i + 1) * size] for i in range(rounds * (3 if size == 1 else 1))]
        pairs = [(seconds(host, batch), seconds(ours, batch)) for batch in batches]
        plain, hinted = map(median, zip(*pairs, strict=True))
        print(f"| {size} | {plain:.3f} | {hinted:.3f} | {hinted / plain:.2f} |")


if __name__ == "__main__":
    typer.run(main)
