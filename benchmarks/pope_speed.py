"""POPE's questions per second, against a plain batched `generate` loop on the same host.

Usage: python benchmarks/pope_speed.py QUESTION_FILE [--photos 18]
"""

import json
import tempfile
import time
from pathlib import Path

import torch
import typer
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

import kaug_hf
from kaug_hf.evaluation.benchmarks.pope import Pope
from kaug_hf.inference.generation import BATCH_SIZE
from kaug_hf.metrics.yes_no import says_yes
from kaug_hf.modeling.kaug.model import DEFAULT_HOST


def main(questions: Path, photos: int = 18) -> None:
    model, processor = kaug_hf.load()
    host = AutoModelForImageTextToText.from_pretrained(DEFAULT_HOST, dtype=model.dtype).to(model.device)
    stock = AutoProcessor.from_pretrained(DEFAULT_HOST, do_image_splitting=False, padding_side="left")
    items = Pope().read(questions)[0]
    first = list(dict.fromkeys(item.image for item in items))[:photos]
    items = [item for item in items if item.image in first]

    @torch.inference_mode()
    def plain(count: int) -> list[str]:
        answers = []
        for start in range(0, count, BATCH_SIZE):
            batch = items[:count][start : start + BATCH_SIZE]
            prompts = [processor.prompt(Pope().ask(item, Pope.prompt)) for item in batch]
            images = [[Image.open(item.photo).convert("RGB")] for item in batch]
            inputs = stock(images=images, text=prompts, padding=True, return_tensors="pt").to(host.device)
            ids = host.generate(**inputs, max_new_tokens=Pope.new_tokens, do_sample=False)
            answers += stock.batch_decode(ids[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)
        return answers

    def ours(count: int) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            kaug_hf.evaluate("pope", model, questions, processor=processor, limit=count, output=folder)
            lines = Path(folder, "predictions.jsonl").read_text().splitlines()
        return [json.loads(line)["prediction"] for line in lines]

    plain(2), ours(1)  # warm up
    for name in "plain loop", "knowledge on", "knowledge off":
        if name == "knowledge off":
            model.set_knowledge(None)
        start = time.perf_counter()
        answers = plain(len(items)) if name == "plain loop" else ours(photos)
        rate, said = len(answers) / (time.perf_counter() - start), list(map(says_yes, answers))
        if name == "plain loop":
            baseline, expected = rate, said
        same = sum(map(bool.__eq__, said, expected))
        print(
            f"{name:14}{rate:6.2f} questions/s {rate / baseline:5.2f}x, {same} of {len(said)} answers alike"
        )


if __name__ == "__main__":
    typer.run(main)
