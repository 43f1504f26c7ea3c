"""Recall, speed and memory of approximate search in a large store. docs/large-stores.md gives the method.

python benchmarks/large_store.py build STORE
python benchmarks/large_store.py search STORE PHOTOS
"""

import resource
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import torch
import typer
from torch.nn.functional import normalize

from kaug_hf.data.folders import find_images
from kaug_hf.knowledge.index import ApproximateIndex
from kaug_hf.knowledge.retriever import Retriever
from kaug_hf.knowledge.store import KnowledgeStore
from kaug_hf.runtime import best_device, best_dtype

K = 10

app = typer.Typer(help=__doc__, add_completion=False)


def synthesise(real: torch.Tensor, count: int) -> torch.Tensor:
    """Unit keys that differ from real ones as each real one differs from its nearest neighbour.

    The noise is Gaussian with those differences' covariance. Equal noise in every direction would
    fall mostly where no image query looks, which makes search too easy.
    """
    real = real.float()
    nearest = (real @ real.T).fill_diagonal_(-1).argmax(dim=1)
    steps = real[nearest] - real
    variances, axes = torch.linalg.eigh(steps.T @ steps / len(steps))
    shape = (axes * variances.clamp(min=0).sqrt()).T
    generator = torch.Generator().manual_seed(0)
    keys = torch.empty(count, real.shape[1], dtype=torch.half)
    for chunk in keys.split(8192):
        centres = real[torch.randint(len(real), (len(chunk),), generator=generator)]
        chunk[:] = normalize(centres + torch.randn(chunk.shape, generator=generator) @ shape, dim=-1)
    return keys


def peak_memory() -> str:
    unit = 1 if sys.platform == "darwin" else 1024
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9:.2f} GB"


@app.command()
def build(folder: Path, entries: int = 1_000_000) -> None:
    """Synthesise keys around the bundled store's, index them, and save the store in FOLDER."""
    bundled = KnowledgeStore.from_pretrained("bundled")
    keys = synthesise(bundled.keys, entries)
    start = time.process_time()
    index = ApproximateIndex.build(keys)
    print(f"Indexed {entries:,} keys in {time.process_time() - start:.0f} CPU seconds")
    table = bundled.table.take(pa.array(torch.arange(entries).numpy() % len(bundled)))
    store = KnowledgeStore(table, keys, bundled.encoder, calibration=bundled.calibration, index=index)
    store.save_pretrained(folder)
    print(f"Peak memory: {peak_memory()}")


def timed(store: KnowledgeStore, batches: Sequence[torch.Tensor], exact: bool) -> tuple[torch.Tensor, float]:
    """The ids found, [images, regions, K], and the milliseconds per image."""
    store.search(batches[0][:1], K, exact=exact)  # the first search lays out the index or reads the keys
    start = time.perf_counter()
    ids = torch.cat([store.search(batch, K, exact=exact).ids.cpu() for batch in batches])
    return ids, 1000 * (time.perf_counter() - start) / len(ids)


@app.command()
def search(folder: Path, photos: Path, images: int = 100, singles: int = 20) -> None:
    """Search FOLDER with the regions of the first IMAGES photos: all at once, and SINGLES one by one."""
    store = KnowledgeStore.from_pretrained(folder)
    device = best_device()
    retriever = Retriever.from_encoder(store.encoder, best_dtype(device)).to(device)
    queries = torch.cat([retriever(retriever.pixels([f])).queries for f in find_images([photos])[:images]])
    batchings = (queries[:singles].split(1), [queries])
    approximate = [timed(store, batches, exact=False) for batches in batchings]
    print(f"{len(store):,} entries on {device}, {torch.get_num_threads()} thread(s)")
    print(f"Peak memory, with the image encoder loaded: {peak_memory()}")
    print("| Images per search | Exact, ms per image | Approximate, ms per image | Speed-up | Recall@10 |")
    print("|---|---|---|---|---|")
    for batches, (found, fast) in zip(batchings, approximate, strict=True):
        truth, slow = timed(store, batches, exact=True)
        recall = (truth[..., None] == found[..., None, :]).any(dim=-1).float().mean()
        print(f"| {len(batches[0])} | {slow:.1f} | {fast:.1f} | {slow / fast:.1f}× | {recall:.3f} |")
    print(f"Peak memory, after exact search too: {peak_memory()}")


if __name__ == "__main__":
    app()
