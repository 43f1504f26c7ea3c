import captioners
import pytest
import tiny
import torch

from kaug_hf import HAAVProcessor
from kaug_hf.data.captions import load_captions
from kaug_hf.knowledge.build import build_store
from kaug_hf.knowledge.sources import caption_entries
from kaug_hf.processors.caption_tokenizer import train_tokenizer
from kaug_hf.training import features as features_module
from kaug_hf.training.data import CachedCaptions
from kaug_hf.training.features import FeatureCache


@pytest.fixture
def encoded(monkeypatch):
    """The size of each batch that went through the retriever."""
    batches, real = [], features_module.visual_views
    monkeypatch.setattr(features_module, "_IMAGES_PER_SEARCH", 5)
    monkeypatch.setattr(features_module, "best_dtype", lambda device: torch.float32)
    monkeypatch.setattr(
        features_module, "visual_views", lambda *args: batches.append(len(args[2])) or real(*args)
    )
    return batches


@pytest.fixture
def folder(tmp_path):
    return captioners.save_dataset(tmp_path / "photos", captioners.SENTENCES)


def split_of(folder):
    return load_captions(folder, make_validation=False)["train"]


def fill(folder, model):
    cache = FeatureCache(
        folder.parent / "cache",
        model,
        HAAVProcessor(train_tokenizer(["a"], 300), model.config.retriever_config.pixel_settings),
        torch.device("cpu"),
    )
    examples = CachedCaptions(split_of(folder), cache)
    examples.retrieve(cache)
    return examples


def test_cached_features_equal_those_from_pixels(siglip, folder, encoded):
    model, processor = captioners.haav(siglip, views={**captioners.VIEWS, "text_whole": {"k": 12}})
    split = split_of(folder)
    model.set_knowledge(build_store(caption_entries(split), siglip))
    examples = fill(folder, model)
    live = model.read_views(processor(list(split["image"])).pixel_values, image_ids=list(split["image_id"]))
    cached = model.read_views(features=examples.sample())
    for name in ("grid", "regions", "text_whole_mask"):
        torch.testing.assert_close(cached[name], live[name], atol=5e-3, rtol=0)
    for example in (examples[row] for row in range(12)):
        found = {model.knowledge.texts[row] for row in example["features"]["text_whole_ids"][0] if row >= 0}
        assert found == set(captioners.SENTENCES) - set(example["captions"])


def test_only_missing_changed_or_damaged_photos_are_encoded(siglip, folder, encoded):
    model, _ = captioners.haav(siglip)
    first = fill(folder, model)
    before = first.sample()["grid"]
    first.files[3].unlink()
    first.files[4].write_bytes(first.files[4].read_bytes()[:-10])
    tiny.photo(99).save(folder / "0.png")
    encoded.clear()
    after = fill(folder, model).sample()["grid"]
    assert sum(encoded) == 3
    torch.testing.assert_close(after[1:], before[1:])
    assert not torch.allclose(after[0], before[0])


def test_other_weights_views_or_stores_never_meet_old_files(siglip, folder, encoded):
    model, _ = captioners.haav(siglip)
    fill(folder, model)
    model.set_knowledge(build_store(["one", "two"], siglip))
    assert fill(folder, model)[0]["features"]["text_whole_ids"].shape == (1, 2)
    assert sum(encoded) == 12
    model.config.views["grid"] = {"side": 2}
    assert len(fill(folder, model)[0]["features"]["grid"]) == 4
    next(model.retriever.parameters()).data += 0.1
    fill(folder, model)
    assert sum(encoded) == 36


def test_an_unreadable_photo_is_named_and_left_out(siglip, folder, caplog):
    (folder / "5.png").write_bytes(b"not a photo")
    examples = fill(folder, captioners.haav(siglip)[0])
    pairs = {examples[row]["image_id"]: examples[row]["captions"] for row in range(len(examples))}
    assert pairs == {f"{row}.png": [text] for row, text in enumerate(captioners.SENTENCES) if row != 5}
    assert "5.png" in caplog.text
