"""What fine-tuning gains SmolVLM-256M, on object presence and on captions.

    python benchmarks/kaug_fine_tuning.py presence COCO_OBJECTS presence.jsonl WORK
    python benchmarks/kaug_fine_tuning.py captions FLICKR8K WORK

Training uses the defaults. Each photo is encoded once for all the systems, and a rerun resumes.
"""

import json
import random
import resource
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import typer

import kaug_hf
from kaug_hf.data.captions import load_captions
from kaug_hf.data.conversations import Photo
from kaug_hf.evaluation.benchmark import SHORT_ANSWER
from kaug_hf.inference.generation import BATCH_SIZE, prepare, write_texts
from kaug_hf.metrics import cider_d, tokenize
from kaug_hf.metrics.yes_no import says_yes
from kaug_hf.training.cache import file_digest
from kaug_hf.training.features import read_visual
from kaug_hf.training.kaug.cache import PhotoCache

app = typer.Typer()


def make_questions(folder: Path, photos: int) -> list[dict[str, Any]]:
    """In LLaVA's format: up to two objects in each photo, and as many absent ones that often go with them."""
    rows = [json.loads(line) for line in (folder / "metadata.jsonl").read_text().splitlines()]
    together: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        for name in set(row["objects"]):
            together[name].update(set(row["objects"]))
    draw, questions = random.Random(0), []
    for row in rows[:photos]:
        present = sorted(set(row["objects"]))
        absent = sorted(
            together.keys() - present,
            key=lambda name: (-sum(together[one][name] for one in present), -together[name][name], name),
        )
        count = min(2, len(present))
        for answer, names in (("Yes", present), ("No", absent[:6])):
            for name in draw.sample(names, count):
                question = f"Is there {'an' if name[0] in 'aeiou' else 'a'} {name} in the image?"
                text = "<image>\n" + SHORT_ANSWER.format(question=question)
                turns = [{"from": "human", "value": text}, {"from": "gpt", "value": answer}]
                questions.append({"image": str(folder.absolute() / row["file_name"]), "conversations": turns})
    return questions


def train(dataset: Path, output: Path, *flags: Any) -> None:
    command = ["train", "--model", "kaug", "--dataset", dataset, "--output-dir", output, *flags]
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-m", "kaug_hf", *map(str, command)], check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    wall = time.perf_counter() - start
    print(f"{output.name}: {wall:.0f} s, {cpu:.0f} s of CPU, {after.ru_maxrss / 1e6:.1f} GB", flush=True)


def answers(
    work: Path,
    name: str,
    model_name: Path | None,
    knowledge: str,
    paths: list[Path],
    prompts: Sequence[str],
    **options: Any,
) -> list[str]:
    """The answers, kept under `name`. With knowledge `wrong`, each hint comes from the next photo."""
    if (saved := work / f"{name}.json").exists():
        return json.loads(saved.read_text())
    model, processor = kaug_hf.load(model_name, "none" if knowledge == "none" else "own")
    model.requires_grad_(False)
    photos = {str(path): Photo(str(path), path.name, partial(dict, path=path)) for path in paths}
    digests = {key: file_digest(photo.read()) for key, photo in photos.items()}
    files = PhotoCache(work / "cache" / "kaug", model, processor, len(photos)).encode(photos, digests)
    keys = list(files)
    source = dict(zip(keys, keys[1:] + keys[:1] if knowledge == "wrong" else keys, strict=True))
    tokenised = cache(lambda prompt: prepare(processor, paths[:1], [prompt]))  # the same for any photo
    texts = []
    for start in range(0, len(paths), BATCH_SIZE):
        some = [str(path) for path in paths[start : start + BATCH_SIZE]]
        rows = [tokenised(prompt) for prompt in prompts[start : start + BATCH_SIZE]]
        inputs: dict[str, Any] = {
            name: torch.nn.utils.rnn.pad_sequence([row[name][0] for row in rows], True, padding_side="left")
            for name in ("input_ids", "attention_mask", "knowledge_mask")
        }
        inputs["is_caption"] = torch.cat([row["is_caption"] for row in rows])
        inputs["features"] = {
            "image": [read_visual(files[key])["image"] for key in some],
            "regions": torch.stack([read_visual(files[source[key]])["regions"] for key in some]).to(
                model.device
            ),
        }
        texts += [text for (text,) in write_texts(model, processor, inputs, **options)]
    saved.write_text(json.dumps(texts, indent=0))
    return texts


def report(name: str, scores: np.ndarray, earlier: dict[str, np.ndarray], paths: list[Path]) -> None:
    """The mean, and the gain over each earlier system with its 95% interval, resampling photos."""
    photo = np.unique([str(path) for path in paths], return_inverse=True)[1]
    draws = np.random.default_rng(0).integers(photo.max() + 1, size=(5000, photo.max() + 1))
    line = f"{name}: {scores.mean():.1f}"
    for other, theirs in earlier.items():
        gains = np.bincount(photo, scores - theirs)[draws].sum(1) / np.bincount(photo)[draws].sum(1)
        low, high = np.percentile(gains, [2.5, 97.5])
        line += f"; {(scores - theirs).mean():+.1f} ({low:+.1f} to {high:+.1f}) on {other}"
    print(line, flush=True)
    earlier[name] = scores


@app.command()
def presence(objects: Path, questions: Path, work: Path, photos: int = 800) -> None:
    """Train on questions about the first `photos` of OBJECTS, and score the file of QUESTIONS."""
    work.mkdir(parents=True, exist_ok=True)
    (work / "questions.json").write_text(json.dumps(make_questions(objects, photos)))
    rows = [json.loads(line) for line in questions.read_text().splitlines()]
    paths = [questions.parent / "images" / row["image"] for row in rows]
    prompts = [SHORT_ANSWER.format(question=row["text"]) for row in rows]
    results: dict[str, np.ndarray] = {}
    for name, trained_with, knowledge in (
        ("lora-knowledge", "bundled", "own"),
        ("host", None, "none"),
        ("lora-alone", "none", "none"),
        ("lora-wrong-knowledge", "bundled", "wrong"),
        ("lora-knowledge-off", "bundled", "none"),
        ("training-free", None, "own"),
    ):
        model = work / f"trained-with-{trained_with}" if trained_with else None
        if model and not (model / "config.json").exists():
            train(work / "questions.json", model, "--knowledge", trained_with, "--cache-dir", work / "cache")
        texts = answers(work, name, model, knowledge, paths, prompts, max_new_tokens=4)
        right = [says_yes(text) == (row["label"] == "yes") for text, row in zip(texts, rows, strict=True)]
        report(name, 100.0 * np.array(right), results, paths)


@app.command()
def captions(flickr8k: Path, work: Path, photos: int = 200, dev: int = 1000) -> None:
    """Train on a seeded draw of the training photos, and score the first `dev` dev photos by name."""
    work.mkdir(parents=True, exist_ok=True)
    splits = load_captions(flickr8k)
    chosen = splits["train"].select(random.Random(0).sample(range(len(splits["train"])), photos))
    lines = [json.dumps({"file_name": row["image"]["path"], "captions": row["captions"]}) for row in chosen]
    (work / "metadata.jsonl").write_text("\n".join(lines))
    if not (work / "trained" / "config.json").exists():
        train(work / "metadata.jsonl", work / "trained")
    rows = splits["validation"].select(range(dev))
    paths = [Path(row["image"]["path"]) for row in rows]
    references = [list(map(tokenize, row["captions"])) for row in rows]
    results: dict[str, np.ndarray] = {}
    for name, model, knowledge, beams in (
        ("host", None, "none", 1),
        ("training-free", None, "own", 1),
        ("trained-greedy", work / "trained", "own", 1),
        ("trained", work / "trained", "own", 3),
        ("host-with-beams", None, "none", 3),
    ):
        texts = answers(work, name, model, knowledge, paths, [""] * len(paths), num_beams=beams)
        report(name, cider_d(list(map(tokenize, texts)), references), results, paths)


if __name__ == "__main__":
    app()
