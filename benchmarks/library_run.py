"""Kill `kaug caption` three times in a large library, then check its rows and its peak memory.

    python benchmarks/library_run.py MODEL [FILES]

MODEL may be `tiny`, the tests' random captioner, whose small size makes any growth in memory stand out.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

KILLED_AT = (0.05, 0.1, 0.15)  # early, so that the last run is long enough to show a leak
TINY = """
import sys, captioners, tiny
model, processor = captioners.haav(tiny.save_siglip(sys.argv[1] + "-encoder"))
model.generation_config.update(max_new_tokens=12, num_beams=1)
model.save_pretrained(sys.argv[1])
processor.save_pretrained(sys.argv[1])
"""


def make_library(folder: Path, count: int) -> list[str]:
    paths = [folder / f"roll-{i // 200}" / f"IMG_{i:05}.jpg" for i in range(count)]
    for seed, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        blocks = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), dtype=np.uint8)
        Image.fromarray(blocks).resize((320, 240), Image.Resampling.NEAREST).save(path)
    return list(map(str, paths))


def caption(model: str, folder: Path, kill_at: float = float("inf")) -> float:
    """One run's peak memory in MB."""
    output = folder.with_suffix(".jsonl")
    job = subprocess.Popen(
        [sys.executable, "-m", "kaug_hf", "caption", folder, "--model", model, "--output", output]
    )
    while not (ended := os.wait4(job.pid, os.WNOHANG))[0]:
        if kill_at < float("inf") and output.exists() and output.read_bytes().count(b"\n") >= kill_at:
            os.kill(job.pid, signal.SIGKILL)
        time.sleep(0.2)
    job.returncode = os.waitstatus_to_exitcode(ended[1])
    assert job.returncode == (0 if kill_at == float("inf") else -signal.SIGKILL), job.returncode
    return ended[2].ru_maxrss / 1024


def main(model: str, files: str = "10000") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        small, large, count = Path(scratch, "small"), Path(scratch, "large"), int(files)
        if model == "tiny":
            model = f"{scratch}/tiny"
            subprocess.run(
                [sys.executable, "-c", TINY, model], cwd=Path(__file__).parents[1] / "tests", check=True
            )
        make_library(small, count // 10)
        photos = make_library(large, count)
        base = caption(model, small)
        peak = max(*(caption(model, large, share * count) for share in KILLED_AT), caption(model, large))
        rows = Counter(
            json.loads(line)["image"] for line in large.with_suffix(".jsonl").read_text().splitlines()
        )
        assert rows == Counter(photos)
        assert not list(Path(scratch).glob(".*"))
        print(f"{count:,} files, killed {len(KILLED_AT)} times: each captioned once, and no file left over")
        print(f"Peak {peak:.0f} MB, against {base:.0f} MB for {count // 10:,} files ({peak / base - 1:+.1%})")


if __name__ == "__main__":
    main(*sys.argv[1:])
