"""CLMIU's stages, from photos to a checkpoint that captions and matches."""

import json
import shutil

import captioners
import pytest
import tiny
import torch
from transformers import AutoModel, AutoProcessor, pipeline

from kaug_hf import InputError
from kaug_hf.data.captions import load_captions
from kaug_hf.evaluation.retrieval import evaluate_retrieval
from kaug_hf.training.presets import load_preset
from kaug_hf.training.run import train

QUIET = {"disable_tqdm": True, "bf16": False, "use_cpu": True, "dataloader_num_workers": 0}
CAPTIONS = captioners.SENTENCES[::2]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return captioners.save_dataset(tmp_path_factory.mktemp("data") / "photos", CAPTIONS)


def captions_of(checkpoint, split):
    rows = pipeline("image-to-text", model=str(checkpoint))(list(split["image"]))
    return [row[0]["generated_text"] for row in rows]


@pytest.fixture(scope="module")
def trained(tmp_path_factory, siglip, dataset):
    root = tmp_path_factory.mktemp("clmiu")
    edges, glove = captioners.save_graph_sources(root)
    second = {"arguments": {"learning_rate": 0.01}, "settings": {"label_smoothing": 0.0}}
    (root / "second.json").write_text(json.dumps(second))
    recipe = load_preset("training", "clmiu-flickr8k") | {
        "options": {"similarity": str(glove), "min_count": 1},
        "then": str(root / "second.json"),
    }
    (root / "recipe.json").write_text(json.dumps(recipe))
    (root / "views.json").write_text(json.dumps({"views": {"grid": {"side": 3}, "image": {}}}))
    options = {
        "model": captioners.save_clmiu_preset(root / "model.json", **captioners.CLMIU_NO_DROPOUT),
        "views": str(root / "views.json"),
        "encoder": siglip,
        "graph": [edges],
        "max_steps": 100,
        "eval_steps": 100,
        "save_steps": 100,
        **QUIET,
    }
    train(dataset, root / "model", str(root / "recipe.json"), **options)
    return root / "model"


def test_pretraining_logs_each_loss(trained):
    state = json.loads((trained / "first-stage/checkpoint-100/trainer_state.json").read_text())
    first, *_, last = (record for record in state["log_history"] if "loss" in record)
    parts = [last[f"{name}_loss"] for name in ("masked_token", "matching", "alignment", "reconstruction")]
    assert last["loss"] == pytest.approx(parts[0] + parts[1] + parts[2] / 10 + parts[3], abs=1e-3)
    assert last["loss"] < first["loss"]


def test_the_result_captions_and_retrieves_with_its_graph(trained, dataset):
    split = load_captions(dataset)["train"]
    assert captions_of(trained, split) == [group[0] for group in split["captions"]]
    model = AutoModel.from_pretrained(trained)
    assert model.config.vocab_size == AutoModel.from_pretrained(trained / "first-stage").config.vocab_size
    assert not model.config.pretraining and len(model.graph.edges)
    assert model.knowledge.texts == [text for text, _ in model.graph.entries]
    assert evaluate_retrieval(model, AutoProcessor.from_pretrained(trained), split)["image_r1"] >= 75


def test_the_match_command_ranks_photos_and_survives_a_broken_one(trained, dataset, tmp_path, kaug):
    row = load_captions(dataset)["train"][0]
    for photo in dataset.glob("*.png"):
        shutil.copy(photo, tmp_path)
    (tmp_path / "broken.jpg").write_text("no photo")
    status, out, errors = kaug(
        "match", tmp_path, "--text", row["captions"][0], "--model", trained, "--top", 3
    )
    found = [json.loads(line) for line in out.splitlines()]
    assert status == 1 and "broken.jpg" in errors
    assert [one["score"] for one in found] == sorted((one["score"] for one in found), reverse=True)
    assert len(found) == 3 and str(tmp_path / row["image_id"]) in [one["image"] for one in found]


def test_continuing_adds_words_and_keeps_the_graph(trained, tmp_path):
    zoo = captioners.save_dataset(tmp_path / "zoo", ["A giraffe grazes."] * 6, first_seed=50)
    train(zoo, tmp_path / "model", model=trained, max_steps=40, learning_rate=1e-2, eval_steps=40, **QUIET)
    assert captions_of(tmp_path / "model", load_captions(zoo)["validation"]) == ["A giraffe grazes."] * 2
    old, new = (AutoModel.from_pretrained(each).graph for each in (trained, tmp_path / "model"))
    assert torch.equal(old.embeddings, new.embeddings)


def test_an_adapter_trains_and_reloads(trained, dataset, tmp_path):
    train(dataset, tmp_path, model=trained, lora=2, max_steps=2, eval_strategy="no", **QUIET)
    inputs = AutoProcessor.from_pretrained(tmp_path)(captioners.photos(1), text="A")
    base, adapted = (AutoModel.from_pretrained(each) for each in (trained, tmp_path))
    assert adapted.has_adapter and not torch.equal(base(**inputs).logits, adapted(**inputs).logits)


def test_the_full_size_recipe_runs_its_three_stages(siglip, dataset, tmp_path):
    preset = captioners.save_clmiu_preset(tmp_path / "e.json", "clmiu-e")
    train(dataset, tmp_path / "model", "clmiu-coco", model=preset, encoder=siglip, max_steps=1, **QUIET)
    stages = [
        AutoModel.from_pretrained(tmp_path / "model" / name) for name in ("first-stage", "second-stage", "")
    ]
    assert [len(model.config.losses) for model in stages] == [4, 1, 1]
    tiny.photo(9, (90, 40)).save(tmp_path / "new.jpg")
    captioner = pipeline("image-to-text", model=str(tmp_path / "model"))
    assert captioner(str(tmp_path / "new.jpg"), prompt="a red", max_new_tokens=3)[0][
        "generated_text"
    ].startswith("a red")


def test_the_oscar_variant_learns_a_small_set(siglip, detr, dataset, tmp_path):
    views = load_preset("processors", "oscar-context") | {"detector": detr}
    views["views"] = {"objects": {"count": 4}, "image": {}, "text_whole": {"k": 1}}
    (tmp_path / "views.json").write_text(json.dumps(views))
    settings = {**captioners.CLMIU_NO_DROPOUT, "standardize_features": True, "tag_tokens": 4}
    preset = captioners.save_clmiu_preset(tmp_path / "oscar.json", "oscar-context", **settings)
    options = {
        "model": preset,
        "views": str(tmp_path / "views.json"),
        "encoder": siglip,
        "learning_rate": 5e-3,
    }
    train(
        dataset, tmp_path / "model", max_steps=250, eval_strategy="no", save_strategy="no", **options, **QUIET
    )
    split = load_captions(dataset)["train"]
    assert captions_of(tmp_path / "model", split) == [group[0].lower() for group in split["captions"]]


def test_a_graph_that_cannot_be_used_costs_no_work(trained, dataset, tmp_path):
    for model, message in (("clmiu", "check the path"), (trained, "keeps its own graph")):
        with pytest.raises(InputError, match=message):
            train(dataset, tmp_path / "model", model=model, graph=[tmp_path / "missing.csv"], **QUIET)
    assert not (tmp_path / "model").exists()
