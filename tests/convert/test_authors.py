"""Both captioners against the authors' code: its outputs for tiny models, and the papers' sizes."""

import collections
import json
import pickle
import random

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import CONFIG_MAPPING, AutoModel, AutoProcessor

from kaug_hf import InputError
from kaug_hf.convert.pickles import read_weights, read_words
from kaug_hf.training.presets import load_preset

WORDS = ["<unk>", "<pad>", "<bos>", "<eos>", *(f"w{i}" for i in range(4, 60))]


class Vocab:
    def __init__(self, words):
        self.freqs = collections.Counter(words)
        self.itos = words
        self.stoi = collections.defaultdict(int, {word: i for i, word in enumerate(words)})
        self.vectors = None


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.fixture(params=["haav", "xmodal_ctx"])
def converted(request, shared_data, kaug, tmp_path):
    stem = shared_data / "reference_outputs" / request.param
    extras = {"python_rng": random.getstate(), "numpy_rng": np.random.get_state(), "cider": np.float64(1.4)}
    torch.save({"model": load_file(f"{stem}.weights.safetensors"), **extras}, tmp_path / "ckpt.pth")
    (tmp_path / "vocab.pkl").write_bytes(pickle.dumps(Vocab(WORDS)))
    status, out, _ = kaug(
        "convert", tmp_path / "ckpt.pth", "--vocab", tmp_path / "vocab.pkl", "--output-dir", tmp_path / "m"
    )
    assert status == 0
    assert request.param in out
    model, case = AutoModel.from_pretrained(tmp_path / "m"), load_file(f"{stem}.case.safetensors")
    features = {name: case[name] for name in model.config.views} | {"objects_mask": case["objects"].any(-1)}
    return model, features, case


def test_log_probs_match_the_authors(converted):
    model, features, case = converted
    log_probs = model(features=features, decoder_input_ids=case["input_ids"]).logits.log_softmax(-1)
    real = case["input_ids"] != 1
    torch.testing.assert_close(log_probs[real], case["log_probs"][real], atol=2e-5, rtol=0)


@pytest.mark.parametrize("use_cache", [True, False])
def test_beam_search_matches_the_authors(converted, use_cache, tmp_path):
    model, features, case = converted
    ids = model.generate(features=features, use_cache=use_cache)
    texts = AutoProcessor.from_pretrained(tmp_path / "m").batch_decode(ids, skip_special_tokens=True)
    for ours, text, theirs in zip(ids[:, 1:].tolist(), texts, case["beam5_ids"].tolist(), strict=True):
        assert ours[: ours.index(3) + 1] == theirs[: theirs.index(3) + 1]
        assert text == " ".join(WORDS[i] for i in theirs if i > 3)


@pytest.mark.parametrize(
    ("preset", "changes", "millions"),
    [
        ("haav-paper", {"contrastive_weight": 0}, 13.52),
        ("haav-paper", {}, 15.36),
        ("xmodal-ctx-paper", {}, 40.8),
    ],
)
def test_parameter_counts_match_the_papers(preset, changes, millions):
    settings = load_preset("modeling", preset) | changes
    settings.pop("default_views", None)
    model = AutoModel.from_config(CONFIG_MAPPING[settings.pop("model_type")](**settings))
    assert round(model.num_parameters(only_trainable=True) / 1e6, len(str(millions)) - 3) == millions


def test_nothing_in_a_pickle_runs(tmp_path):
    marker = tmp_path / "ran"
    torch.save({"model": {"module.w": torch.ones(2)}, "other": Touch(marker)}, tmp_path / "ckpt.pth")
    vocab = Vocab(WORDS)
    vocab.vectors = Touch(marker)
    (tmp_path / "vocab.pkl").write_bytes(pickle.dumps(vocab))
    assert read_weights(tmp_path / "ckpt.pth")["w"].tolist() == [1, 1]
    assert read_words(tmp_path / "vocab.pkl") == WORDS
    assert not marker.exists()


def test_other_files_are_named(kaug, tmp_path):
    torch.save({"model": {"w": torch.ones(2)}}, tmp_path / "other.pth")
    (tmp_path / "page.pth").write_text("<html>Quota exceeded</html>")
    assert "neither HAAV's nor" in kaug("convert", tmp_path / "other.pth", "--output-dir", tmp_path / "m")[2]
    assert "is not a checkpoint" in kaug("convert", tmp_path / "page.pth", "--output-dir", tmp_path / "m")[2]
    with pytest.raises(InputError, match="not a pickled Vocab"):
        read_words(tmp_path / "page.pth")


def test_a_converted_model_is_evaluated_from_hdf5_with_no_photos(converted, kaug, tmp_path):
    h5py = pytest.importorskip("h5py")
    _, features, case = converted
    places = {"objects": "obj_features", "grid": "grid_features", "image": "pooled_features"}
    with h5py.File(tmp_path / "all.hdf5", "w") as file:
        for name in features.keys() - {"objects_mask"}:
            for image, vectors in enumerate(features[name]):
                file[f"{image}/{places.get(name, name[5:] + '/features')}"] = vectors.squeeze(0).numpy()
    images = [
        {
            "filename": f"COCO_val2014_{i:012}.jpg",
            "split": "test",
            "sentences": [{"raw": " ".join(WORDS[w] for w in ids if w > 3)}],
        }
        for i, ids in enumerate(case["beam5_ids"].tolist())
    ]
    (tmp_path / "dataset_coco.json").write_text(json.dumps({"images": images}))
    sources = ("--dataset", tmp_path / "dataset_coco.json", "--features", tmp_path / "all.hdf5")
    _, out, _ = kaug("evaluate", "--benchmark", "captions", "--model", tmp_path / "m", *sources, "--json")
    assert json.loads(out)["rouge_l"] == pytest.approx(100)
