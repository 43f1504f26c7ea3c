import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
import tiny
import torch
from torch.nn.functional import normalize

from kaug_hf import Entry, InputError, KnowledgeStore, Retriever, build_store
from kaug_hf.knowledge import build, embed
from kaug_hf.knowledge.selection import select_entries
from kaug_hf.knowledge.store import BUNDLED_FOLDER
from kaug_hf.knowledge.store_files import SCHEMA


def unit(*shape, seed=0):
    return normalize(torch.randn(*shape, generator=torch.Generator().manual_seed(seed)), dim=-1)


def random_store(count, images=None):
    rows = [
        {"text": f"text {i}", "type": "text", "aliases": [], "source_images": (images or {}).get(i, [])}
        for i in range(count)
    ]
    return KnowledgeStore(pa.Table.from_pylist(rows, SCHEMA), unit(count, 16, seed=1), "an/encoder")


@pytest.fixture(scope="module")
def calibrated(siglip, tmp_path_factory):
    folder = tmp_path_factory.mktemp("background")
    tiny.save_photos(folder, range(100, 130))
    return build_store(
        ["sky", "grass", Entry("wine glass", "object", ("goblet",))], siglip, background=folder
    )


def test_search_equals_numpy_across_chunks():
    store, queries = random_store(40_000), unit(3, 5, 16)
    products = queries.numpy() @ store.keys.float().numpy().T
    hits = store.search(queries, 7)
    assert np.array_equal(hits.ids, np.argsort(-products)[..., :7])
    np.testing.assert_allclose(hits.scores, -np.sort(-products)[..., :7], atol=1e-6)


def test_five_results_from_three_entries_are_three():
    hits = random_store(3).search(unit(2, 16), 5)
    assert hits.ids.sort().values.tolist() == [[0, 1, 2]] * 2


def test_a_missing_neighbour_never_selects_the_last_entry():
    store = random_store(3, {0: ["a.jpg"], 2: ["a.jpg", "b.jpg"]})
    hits = store.search(unit(2, 16), 3, exclude_images=["a.jpg", None])
    assert hits.ids[0].tolist() == [1, -1, -1]
    assert sorted(hits.ids[1].tolist()) == [0, 1, 2]
    assert not store.features(hits.ids)[0, 1:].any()
    with pytest.raises(IndexError):
        store.entries([-1])


def test_an_index_that_comes_up_short_is_completed():
    class Empty:
        def candidates(self, queries, k):
            return torch.full((len(queries), 4 * k), -1)

    store, queries = random_store(50), unit(2, 16)
    store.index = Empty()
    assert torch.equal(store.search(queries, 5).ids, store.search(queries, 5, exact=True).ids)


def test_bad_queries_and_empty_stores(siglip):
    with pytest.raises(InputError, match="NaN"):
        random_store(3).search(torch.full((1, 16), torch.nan), 1)
    with pytest.raises(InputError, match="8 dimensions"):
        random_store(3).search(unit(1, 8), 1)
    with pytest.raises(InputError, match="no entries"):
        build_store([], siglip)
    with pytest.raises(InputError, match="store is empty"):
        random_store(0)


@pytest.mark.parametrize("name", ["clip", "siglip"])
def test_one_long_entry_is_reported_and_kept_whole(name, request, caplog):
    long = " ".join(["word"] * 200)
    assert build_store(["cat", long, "dog"], request.getfixturevalue(name)).texts[1] == long
    assert "1 of 3 texts truncated" in caplog.text


def test_duplicates_merge_and_extending_keeps_the_old_rows(siglip, clip):
    first = build_store(
        [Entry("a  dog", source_image="1"), Entry("a dog", source_image="2"), "a cat"], siglip
    )
    grown = build_store(["a bird", Entry("a cat", aliases=("kitty",))], extend=first)
    assert (first.texts, grown.texts) == (["a dog", "a cat"], ["a dog", "a cat", "a bird"])
    assert grown.source_images == {"1": [0], "2": [0]}
    assert grown.entries([1])[0].aliases == ("kitty",)
    assert torch.equal(grown.keys[:2], first.keys)
    with pytest.raises(InputError, match=f"built with {siglip} but {clip}"):
        build_store(["a fish"], clip, extend=first)


def test_an_interrupted_build_resumes(siglip, tmp_path, monkeypatch):
    texts, encoded = [f"text {i}" for i in range(10)], []
    expected = build_store(texts, siglip).keys
    real = embed.Embedder._embed_texts

    def stop_once(self, some):
        encoded.append(some[0])
        if len(encoded) == 3:
            raise KeyboardInterrupt
        return real(self, some)

    monkeypatch.setattr(embed, "_TEXTS_PER_SHARD", 4)
    monkeypatch.setattr(embed.Embedder, "_embed_texts", stop_once)
    with pytest.raises(KeyboardInterrupt):
        build_store(texts, siglip, work_dir=tmp_path)
    torch.testing.assert_close(
        build_store(texts, siglip, work_dir=tmp_path).keys, expected, atol=0.01, rtol=0
    )
    build_store(["edited", *texts[1:]], siglip, work_dir=tmp_path)
    assert encoded == ["text 0", "text 4", "text 8", "text 8", "edited"]


def test_photos_teach_a_name_that_survives_saving(calibrated, siglip, tmp_path):
    examples = tiny.save_photos(tmp_path, [1])
    build_store([Entry("rex", "name", photos=tuple(examples))], extend=calibrated).save_pretrained(
        tmp_path / "s"
    )
    store, retriever = KnowledgeStore.from_pretrained(tmp_path / "s"), Retriever.from_encoder(siglip)
    queries = retriever(retriever.pixels([tiny.photo(1, (200, 150))])).queries[0]
    best = select_entries(store, queries, retriever.regions, 3)[0]
    assert (best.text, best.region, best.by_photo) == ("rex", "whole", True)
    assert best.score > 0.9
    assert store.search(queries, 10).ids.sort().values.tolist() == [[0, 1, 2, 3]] * 15
    assert "rex" not in [entry.text for entry in select_entries(store, -queries[:1], retriever.regions, 9)]


def test_photos_need_a_calibration(siglip, tmp_path):
    with pytest.raises(InputError, match="--background"):
        build_store([Entry("rex", photos=tuple(tiny.save_photos(tmp_path, [1])))], siglip)


def test_questions_name_entries_by_any_spelling(calibrated):
    found = calibrated.mentions.find("Are Wineglasses, a goblet or skies near the wine-glass on the glass?")
    assert found == {"Wineglasses": [2], "goblet": [2], "skies": [0], "wine-glass": [2]}
    assert set(KnowledgeStore.from_pretrained("bundled").mentions.find("a corn, bed, room")) == {
        "corn",
        "bed",
        "room",
    }


def test_a_large_store_keeps_its_index(siglip, tmp_path, monkeypatch):
    pytest.importorskip("faiss")
    monkeypatch.setattr(build, "MIN_KEYS", 100)
    build_store([f"text {i}" for i in range(300)], siglip).save_pretrained(tmp_path)
    store, queries = KnowledgeStore.from_pretrained(tmp_path), unit(4, 32)
    assert len(store.index) == 300
    torch.testing.assert_close(store.search(queries, 3).scores, store.search(queries, 3, exact=True).scores)


def test_a_failed_save_leaves_the_old_store(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    random_store(3).save_pretrained(tmp_path)
    monkeypatch.setattr("kaug_hf.knowledge.store_files.save_file", full_disk)
    with pytest.raises(OSError, match="No space"):
        random_store(5).save_pretrained(tmp_path)
    assert len(KnowledgeStore.from_pretrained(tmp_path)) == 3


def test_damaged_stores_are_named(tmp_path):
    for name, count in (("a", 3), ("b", 4)):
        random_store(count).save_pretrained(tmp_path / name)
    folder = tmp_path / "a"
    shutil.copy(tmp_path / "b" / "keys.safetensors", folder)
    with pytest.raises(InputError, match="mixes files"):
        KnowledgeStore.from_pretrained(folder)
    (folder / "entries.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match="is damaged"):
        KnowledgeStore.from_pretrained(folder)
    (folder / "store.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="upgrade kaug_hf"):
        KnowledgeStore.from_pretrained(folder)


def test_the_bundled_store_is_small_and_calibrated():
    store = KnowledgeStore.from_pretrained("bundled")
    assert sum(file.stat().st_size for file in BUNDLED_FOLDER.iterdir()) < 15e6
    assert set(store.table["type"].to_pylist()) == {"object", "attribute", "action"}
    dog, puppy, ladder = (store.keys[store.texts.index(word)].float() for word in ("dog", "puppy", "ladder"))
    assert dog @ puppy > 0.5 > 0.2 > dog @ ladder
