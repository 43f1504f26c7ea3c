import functools

import pytest
import torch

import kaug_hf
from kaug_hf.evaluation import evaluate


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "kaug_hf"


@pytest.fixture(scope="session")
def loaded(host, store):
    return functools.cache(lambda kind: kaug_hf.load(host(kind), store, device="cpu", dtype=torch.float32))


@pytest.fixture
def run(loaded):
    """`evaluate` on a tiny KAug, with short answers."""

    def run(benchmark, dataset, kind="idefics3", **options):
        model, processor = loaded(kind)
        return evaluate(benchmark, model, dataset, processor=processor, **{"max_new_tokens": 4, **options})

    return run
