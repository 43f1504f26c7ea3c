"""From JPEG files to captions: a HAAV checkpoint against SmolVLM-256M (one tile, bfloat16, batch 20).

    python benchmarks/haav_vs_smolvlm.py CHECKPOINT PHOTOS

Loading is not timed, and each model is warmed up first. Run it on an idle machine.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

import kaug_hf  # noqa: F401 (registers HAAV)
from kaug_hf.data.images import find_images, open_image

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
PROMPT = "Provide a one-sentence caption for the provided image."
BATCH, PHOTOS = 20, 60

Captioner = Callable[[list[Path]], list[str]]


def haav(checkpoint: str) -> Captioner:
    model = AutoModelForImageTextToText.from_pretrained(checkpoint, dtype=torch.bfloat16)
    processor = AutoProcessor.from_pretrained(checkpoint)
    return lambda paths: processor.batch_decode(model.generate(**processor(paths)), skip_special_tokens=True)


def smolvlm() -> Captioner:
    model = AutoModelForImageTextToText.from_pretrained(SMOLVLM, dtype=torch.bfloat16)
    processor = AutoProcessor.from_pretrained(SMOLVLM, do_image_splitting=False)
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": PROMPT}]}]
    text = processor.apply_chat_template(chat, add_generation_prompt=True)

    def caption(paths: list[Path]) -> list[str]:
        images = [[open_image(path)] for path in paths]
        inputs = processor(images=images, text=[text] * len(paths), return_tensors="pt").to(torch.bfloat16)
        ids = model.generate(**inputs, max_new_tokens=30, do_sample=False)
        return processor.batch_decode(ids[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)

    return caption


def rate(name: str, caption: Captioner, paths: list[Path]) -> float:
    caption(paths[:BATCH])
    start = time.perf_counter()
    captions = [
        text for first in range(0, len(paths), BATCH) for text in caption(paths[first : first + BATCH])
    ]
    images_per_second = len(paths) / (time.perf_counter() - start)
    print(f"{name}: {images_per_second:.2f} images/s, e.g. {captions[0].strip()!r}")
    return images_per_second


if __name__ == "__main__":
    photos = find_images(sys.argv[2])[:PHOTOS]
    print(f"{rate('HAAV', haav(sys.argv[1]), photos) / rate('SmolVLM', smolvlm(), photos):.1f}x")
