"""One process pushes to a Hub on loopback, and a fresh one loads by name."""

import json
import os
import subprocess
import sys
import textwrap

import captioners
import fake_hub
import pytest
import tiny
from huggingface_hub import ModelCard

from kaug_hf.hub.cards import write_card

pytestmark = pytest.mark.hub

FAMILIES = {"kaug/haav-coco": "haav", "kaug/xmodal-ctx-coco": "xmodal_ctx", "kaug/clmiu-coco": "clmiu"}
CAPTION = """
import json, torch, kaug_hf
from transformers import AutoModel, AutoProcessor, pipeline
from kaug_hf.inference.generation import prepare, write_texts

def caption(model, processor):
    return write_texts(model.eval(), processor, prepare(processor, ["0.png"]), max_new_tokens=6)[0][0]
"""
PUSH = """
from kaug_hf.training.run import train
captions = {}

def push(name, model, processor):
    model.push_to_hub(name)
    commit = processor.push_to_hub(name)
    captions[name] = caption(model, processor)
    return commit.oid

def load(source):
    return kaug_hf.load(source, dtype=torch.float32, device="cpu")

for name, folder in json.load(open("folders.json")).items():
    first = push(name, *load(folder))
    if name == "kaug/haav-coco":
        pinned = first

options = dict(max_steps=4, eval_steps=4, learning_rate=0.02, bf16=False, use_cpu=True, push_to_hub=True)
result = train("photos", "run", model="kaug/haav-coco", hub_model_id="me/trained", **options)
options |= dict(lora=2, hub_model_id="me/adapter", hub_private_repo=False)
train("photos", "adapter", model="kaug/haav-coco", **options)
captions |= {"me/trained": caption(*load("run")), "me/adapter": caption(*load("adapter"))}
model, processor = load("run")
push("me/copy", model, processor)
model.set_knowledge(None)
push("me/changed", *load("run"))
push("me/changed", model, processor)

captions[f"kaug/haav-coco@{pinned}"] = captions["kaug/haav-coco"]
push("kaug/haav-coco", *load("run"))
model, processor = load("saved/haav")
try:
    model.add_lora(2).push_to_hub("me/unreachable")
except kaug_hf.InputError as error:
    refusal = str(error)
pipeline("image-to-text", model="run").push_to_hub("me/pipeline")
captions["me/pipeline"] = captions["me/trained"]
processor.save_pretrained("processor", push_to_hub=True, repo_id="me/processor")
try:
    model.knowledge.push_to_hub("me/adapter", private=True)
except kaug_hf.InputError as error:
    refusal += str(error)
print(json.dumps({"captions": captions, "cider": result.cider, "refusal": refusal}))
"""
LOAD = """
captions = {}
for key in json.load(open("names.json")):
    name, _, revision = key.partition("@")
    options = {"revision": revision or "main"}
    model, processor = (auto.from_pretrained(name, **options) for auto in (AutoModel, AutoProcessor))
    piped = pipeline("image-to-text", model=name, **options)("0.png", max_new_tokens=6)
    captions[key] = [caption(model, processor), piped[0]["generated_text"]]
print(json.dumps(captions))
"""


@pytest.fixture(scope="module")
def pushed(tmp_path_factory, siglip, kaug_checkpoint):
    """The Hub's repositories, what the pusher printed and listed, and what the fresh process captioned."""
    root = tmp_path_factory.mktemp("push")
    tiny.save_photos(root, [0])
    captioners.save_dataset(root / "photos", captioners.SENTENCES)
    (root / "run").mkdir()
    (root / "run/diary.txt").write_text("mine")
    for family in FAMILIES.values():
        for part in getattr(captioners, family)(siglip):
            part.save_pretrained(root / "saved" / family)
    folders = {name: f"saved/{family}" for name, family in FAMILIES.items()} | {"kaug/kaug": kaug_checkpoint}
    (root / "folders.json").write_text(json.dumps(folders))

    def run(code, home):
        variables = {**os.environ, **fake_hub.environment(hub, root / home)}
        command = [sys.executable, "-c", CAPTION + textwrap.dedent(code)]
        done = subprocess.run(command, cwd=root, env=variables, capture_output=True, text=True, input="")
        assert done.returncode == 0, done.stderr[-4000:]
        return json.loads(done.stdout), done.stderr

    with fake_hub.serve() as hub:
        said, listed = run(PUSH, "pusher")
        (root / "names.json").write_text(json.dumps(list(said["captions"])))
        return hub.repos, said, listed, run(LOAD, "reader")[0]


def card(repo):
    return ModelCard(repo.files["README.md"].decode())


def test_every_family_an_adapter_and_a_pinned_revision_load_by_name(pushed):
    _, said, _, loaded = pushed
    assert loaded == {name: [caption] * 2 for name, caption in said["captions"].items()}
    (pinned,) = [caption for name, caption in loaded.items() if "@" in name]
    assert pinned != loaded["kaug/haav-coco"]


def test_a_repository_is_private_unless_asked(pushed):
    repos, said, listed, _ = pushed
    assert "me/adapter is public already" in said["refusal"]
    assert [name for name, repo in repos.items() if not repo.private] == ["me/adapter"]
    assert "PUBLIC repository me/adapter" in listed


def test_a_push_lists_its_files_and_takes_nothing_else_from_the_run(pushed):
    repos, _, listed, _ = pushed
    lines = listed.partition("private repository me/trained:\n")[2].partition("  README.md")[0].splitlines()
    assert {line.split()[0] for line in lines} | {"README.md"} == set(repos["me/trained"].files)
    assert not [
        name for name in repos["me/trained"].files if name.startswith(("_", "checkpoint", "diary", "run"))
    ]
    assert "model.safetensors" not in repos["me/adapter"].files


def test_a_card_shows_only_scores_measured_on_its_checkpoint(pushed):
    repos, said, _, _ = pushed
    for name in ("me/trained", "me/copy", "me/pipeline"):
        scores = {result.metric_name: result.metric_value for result in card(repos[name]).data.eval_results}
        assert scores["CIDEr"] == round(said["cider"], 1)
        assert f"| CIDEr | {scores['CIDEr']} |" in card(repos[name]).text
    for name in ("me/changed", "kaug/kaug"):
        assert card(repos[name]).data.eval_results is None
        assert "CIDEr" not in card(repos[name]).text
    assert card(repos["me/adapter"]).data.base_model == ["kaug/haav-coco"]
    assert card(repos["me/trained"]).data.pipeline_tag == "image-to-text"


def test_a_store_that_was_dropped_leaves_the_repository(pushed):
    assert not [name for name in pushed[0]["me/changed"].files if name.startswith("knowledge")]


def test_an_adapter_of_a_local_folder_is_refused(pushed):
    repos, said, _, _ = pushed
    assert "merge_lora" in said["refusal"]
    assert "me/unreachable" not in repos


def test_the_owners_part_of_a_card_survives_a_push(store, tmp_path):
    store.save_pretrained(tmp_path)
    first = write_card(tmp_path, ["store.json"], "me/words", "---\nlicense: mit\n---\nBefore.", [])
    second = ModelCard(write_card(tmp_path, ["store.json"], "me/words", first + "After.\n", []))
    assert second.data.license == "mit"
    assert [second.text.count(part) for part in ("Before.", "10 entries", "After.")] == [1, 1, 1]
