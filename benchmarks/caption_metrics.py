"""Compare caption scores and speed with pycocoevalcap, which needs Java.

    python benchmarks/caption_metrics.py FILE...

Each file is a JSON list of {"prediction": text, "captions": [text, ...]}.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from kaug_hf.metrics import score_captions, tokenizer

Scorer = Callable[[list[str], list[list[str]]], dict[str, float]]


def ours(predictions: list[str], references: list[list[str]]) -> dict[str, float]:
    tokenizer._split.cache_clear()  # every repeat pays for tokenising, as a first call does
    return score_captions(predictions, references)


def theirs(predictions: list[str], references: list[list[str]]) -> dict[str, float]:
    def tokenized(groups: list[list[str]]) -> dict[int, list[str]]:
        return PTBTokenizer().tokenize({i: [{"caption": c} for c in group] for i, group in enumerate(groups)})

    pair = tokenized(references), tokenized([[prediction] for prediction in predictions])
    scores = {f"bleu{n}": score for n, score in enumerate(Bleu(4).compute_score(*pair, verbose=0)[0], 1)}
    scores |= {"rouge_l": Rouge().compute_score(*pair)[0], "cider": Cider().compute_score(*pair)[0]}
    return {name: 100 * score for name, score in scores.items()}


def compare(path: Path, repeats: int) -> None:
    rows = json.loads(path.read_text(encoding="utf-8"))
    inputs = [row["prediction"] for row in rows], [row["captions"] for row in rows]
    seconds: dict[Scorer, list[float]] = {ours: [], theirs: []}
    scores = {}
    for _ in range(repeats):
        for scorer, times in seconds.items():
            start = time.perf_counter()
            scores[scorer] = scorer(*inputs)
            times.append(time.perf_counter() - start)

    print(f"{path.name}: {len(rows):,} images\n{'':8} {'kaug_hf':>9} {'pycoco':>9} {'difference':>10}")
    for name, score in scores[ours].items():
        print(f"{name:8} {score:9.4f} {scores[theirs][name]:9.4f} {score - scores[theirs][name]:10.4f}")
    fast, slow = median(seconds[ours]), median(seconds[theirs])
    print(f"{'seconds':8} {fast:9.3f} {slow:9.3f} {slow / fast:9.1f}×  (median of {repeats})\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for file in arguments.files:
        compare(file, arguments.repeats)
