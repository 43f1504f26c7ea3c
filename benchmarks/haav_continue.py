"""Continue from a checkpoint on 120 photos, one caption each, and score the others before and after.

    python benchmarks/haav_continue.py CHECKPOINT COCO_CAPTIONS.json

The continued model is discarded.
"""

import json
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from kaug_hf.data.captions import load_captions
from kaug_hf.inference.generation import prepare, write_texts
from kaug_hf.inference.loading import load
from kaug_hf.metrics import score_captions
from kaug_hf.training.run import train

TRAINING_PHOTOS = 120


def evaluate(checkpoint: str | Path, rows: list[dict[str, Any]]) -> tuple[list[str], Any]:
    model, processor = load(checkpoint)
    inputs = prepare(processor, [row["image"] for row in rows])
    captions = [texts[0] for texts in write_texts(model, processor, inputs)]
    print(f"CIDEr {score_captions(captions, [row['captions'] for row in rows])['cider']:.1f}", captions[:4])
    return captions, processor.tokenizer


def main(checkpoint: str, dataset: str) -> None:
    rows = [row for split in load_captions(dataset, make_validation=False).values() for row in split]
    random.Random(0).shuffle(rows)
    seen, held_out = rows[:TRAINING_PHOTOS], rows[TRAINING_PHOTOS:]
    print(f"{len(seen)} training photos, {len(held_out)} held out. Before:")
    _, old_tokenizer = evaluate(checkpoint, held_out)
    with tempfile.TemporaryDirectory() as scratch:
        photos, result = Path(scratch, "photos"), Path(scratch, "model")
        photos.mkdir()
        lines = [json.dumps({"file_name": row["image_id"], "text": row["captions"][0]}) for row in seen]
        (photos / "metadata.jsonl").write_text("\n".join(lines), encoding="utf-8")
        for row in seen:
            shutil.copy(row["image"]["path"], photos / row["image_id"])
        start = time.perf_counter()
        step = train(photos, result, model=checkpoint).step
        print(f"After {time.perf_counter() - start:.0f} s, with step {step} kept:")
        captions, tokenizer = evaluate(result, held_out)
    added = tokenizer.get_vocab().keys() - old_tokenizer.get_vocab().keys()
    used = [added & set(tokenizer.tokenize(caption)) for caption in captions]
    words = sorted({token.lstrip("▁") for tokens in used for token in tokens})
    print(f"{sum(map(bool, used))} captions use new words:", *words)


if __name__ == "__main__":
    main(*sys.argv[1:])
