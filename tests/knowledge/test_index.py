import pickle
import sys

import pytest
import torch
from torch.nn.functional import normalize

from kaug_hf.errors import InputError
from kaug_hf.knowledge.index import ApproximateIndex

faiss = pytest.importorskip("faiss")


def keys_and_queries(count, dim):
    """As with real embeddings, the keys sit in a narrow cone and the queries outside it."""
    generator = torch.Generator().manual_seed(0)
    topics = torch.randn(300, dim, generator=generator)
    keys = 2 + topics[torch.arange(count) % 300] + 0.7 * torch.randn(count, dim, generator=generator)
    return normalize(keys).half(), normalize(torch.randn(50, dim, generator=generator))


def recall(rows, keys, queries, k=10):
    truth = (queries.double() @ keys.double().T).topk(k).indices
    return (truth[:, :, None] == rows[:, None, :]).any(dim=-1).float().mean()


@pytest.fixture(scope="module")
def built():
    keys, queries = keys_and_queries(40_000, 64)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kaug_hf.knowledge.index._SCANNED_KEYS", 12_000)  # skip lists, as in a large store
        return ApproximateIndex.build(keys), keys, queries


@pytest.mark.parametrize("k", [1, 10, 128])
def test_candidates_hold_the_true_best(built, k):
    index, keys, queries = built
    rows = index.candidates(queries, k)
    assert len(index) == len(keys)
    assert rows.dtype == torch.int64 and k <= rows.shape[1] < len(keys) / 50
    assert recall(rows, keys, queries, k) >= 0.95


def test_an_odd_dimension():
    keys, queries = keys_and_queries(2000, 33)
    assert recall(ApproximateIndex.build(keys).candidates(queries, 10), keys, queries) >= 0.95


def test_asking_for_more_than_there_is_pads_with_minus_one():
    keys, queries = keys_and_queries(1000, 16)
    for row in ApproximateIndex.build(keys).candidates(queries[:2], 1500):
        assert sorted(row[row != -1].tolist()) == list(range(1000))


def test_building_is_repeatable_and_leaves_the_global_seed_alone(tmp_path):
    keys, _ = keys_and_queries(2000, 16)
    state = torch.get_rng_state()
    for name in "ab":
        ApproximateIndex.build(keys).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert torch.equal(state, torch.get_rng_state())


def test_survives_saving_and_pickling(built, tmp_path):
    index, _, queries = built
    expected = index.candidates(queries, 10)
    index.save(tmp_path / "índice.faiss")
    for copy in (ApproximateIndex.load(tmp_path / "índice.faiss"), pickle.loads(pickle.dumps(index))):
        assert torch.equal(copy.candidates(queries, 10), expected)


def test_without_faiss_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(InputError, match=r"kaug_hf\[faiss-cpu\]"):
        ApproximateIndex.build(torch.zeros(100, 8))


@pytest.mark.gpu
@pytest.mark.skipif(
    not (torch.cuda.is_available() and faiss.get_num_gpus()), reason="needs faiss-gpu and CUDA"
)
@pytest.mark.parametrize("k", [10, 1000])  # 1000 is past the GPU's limit, so the CPU answers
def test_a_gpu_finds_the_true_best(built, k):
    index, keys, queries = built
    assert recall(index.candidates(queries.cuda(), k), keys, queries, k) >= 0.95
