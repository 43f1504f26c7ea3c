"""One contract for LoRA on every family."""

import json
import shutil

import captioners
import fake_hub
import pytest
import tiny
import torch
import transformers as tf
from safetensors.torch import load_file

import kaug_hf
from kaug_hf import InputError

ADAPTER = "adapter_model.safetensors"
CAPTIONERS = ("haav", "xmodal_ctx", "clmiu")
FULL = {"device": "cpu", "dtype": torch.float32}


@pytest.fixture
def family():
    return "llava"


@pytest.fixture
def base(family, siglip, host, kaug_checkpoint, tmp_path):
    """The folder of a captioner, a whole KAug checkpoint or a stock host."""
    if family not in CAPTIONERS:
        return shutil.copytree(kaug_checkpoint if family == "kaug" else host(family), tmp_path / "base")
    for part in getattr(captioners, family)(siglip):
        part.save_pretrained(tmp_path / "base")
    return tmp_path / "base"


@pytest.fixture
def adapted(family, base, store):
    """With weights as after some training."""
    model, processor = kaug_hf.load(base, "own" if family in CAPTIONERS else store, **FULL)
    model.add_lora(2, **{} if family in CAPTIONERS else {"connector": True})
    torch.manual_seed(0)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.05 * torch.randn_like(weight)
    return model, processor


def logits(model, processor):
    inputs = processor(images=captioners.photos(2), return_tensors="pt")
    options = {"max_new_tokens": 3, "min_new_tokens": 3, "num_beams": 1, "output_logits": True}
    return torch.stack(model.generate(**inputs, **options, return_dict_in_generate=True).logits)


def save(parts, folder):
    for part in parts:
        part.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("family", [*CAPTIONERS, "kaug", "llava", "instructblip_t5"])
def test_an_adapter_saves_small_reloads_and_merges(adapted, base, store, family, tmp_path):
    model, processor = adapted
    expected = logits(model, processor)
    untrained = kaug_hf.load(base, model.knowledge, **FULL)
    assert not torch.allclose(logits(*untrained), expected, atol=1e-2)

    folder = save(adapted, tmp_path / "adapter")
    trained = {name for name, weight in model.named_parameters() if weight.requires_grad}
    assert set(load_file(folder / ADAPTER)) == trained
    assert not any(part in name for name in trained for part in ("retriever", "vision", "qformer", "lm_head"))
    assert [file.name for file in folder.glob("*.safetensors")] == [ADAPTER]
    assert json.loads((folder / "config.json").read_text())["adapter"]["base"] == str(base)

    for reload in (tf.AutoModel.from_pretrained, type(model).from_pretrained):
        again = reload(folder)
        assert torch.equal(logits(again, tf.AutoProcessor.from_pretrained(folder)), expected)
        assert {name for name, weight in again.named_parameters() if weight.requires_grad} == trained

    merged = save((again.merge_lora(), processor), tmp_path / "merged")
    shutil.rmtree(base)
    assert not any("lora" in name for name in load_file(merged / "model.safetensors"))
    torch.testing.assert_close(logits(*kaug_hf.load(merged, **FULL)), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("family", CAPTIONERS)
def test_a_captioner_trains_an_adapter_in_which_every_layer_learns(base, kaug, tmp_path):
    dataset = captioners.save_dataset(tmp_path / "photos", captioners.SENTENCES[:8])
    before = (base / "model.safetensors").read_bytes()
    flags = ["--lora", 2, "--max_steps", 3, "--bf16", "false", "--eval_strategy", "no"]
    status, _, errors = kaug(
        "train", "--model", base, "--dataset", dataset, "--output-dir", tmp_path / "out", *flags
    )
    assert status == 0, errors
    weights = load_file(tmp_path / "out" / ADAPTER)
    assert [name for name, weight in weights.items() if not weight.any()] == []
    assert (base / "model.safetensors").read_bytes() == before
    assert tf.pipeline("image-to-text", model=str(tmp_path / "out"))(tiny.photo(0), min_new_tokens=3)


def test_an_adapter_refuses_another_base_and_follows_a_moved_one(adapted, base, host, tmp_path):
    folder = save(adapted, tmp_path / "adapter")
    with pytest.raises(InputError, match="holds the adapter's base"):
        adapted[0].save_pretrained(base)
    moved = base.rename(tmp_path / "moved")
    with pytest.raises(InputError, match="is gone"):
        kaug_hf.load(folder)
    assert torch.equal(logits(tf.AutoModel.from_pretrained(folder, base=moved), adapted[1]), logits(*adapted))
    other = tf.AutoModelForImageTextToText.from_pretrained(moved)
    other.model.language_model.layers[0].mlp.up_proj.weight.data += 1e-3
    other.save_pretrained(base)
    with pytest.raises(InputError, match="not those that the adapter was trained on"):
        kaug_hf.load(folder)


def test_an_empty_tensor_fails_before_anything_is_written(adapted, tmp_path):
    weights = adapted[0].state_dict() | {"knowledge_tokens.type_code.weight": torch.empty(0)}
    with pytest.raises(InputError, match="weight is empty"):
        adapted[0].save_pretrained(tmp_path / "out", state_dict=weights)
    assert not (tmp_path / "out").exists()


def test_a_new_adapter_changes_nothing_and_targets_what_was_asked(host, store):
    model, processor = kaug_hf.load(host("llava"), store, **FULL)
    expected = logits(model, processor)
    model.add_lora(2, target_modules=["q_proj"], knowledge_tokens=False)
    assert torch.equal(logits(model, processor), expected)
    trained = [name for name, weight in model.named_parameters() if weight.requires_grad]
    assert len(trained) == 4 and all("language_model" in name and ".q_proj." in name for name in trained)


def test_each_word_of_a_hint_has_a_token_before_it_and_both_are_scaled_by_its_score(adapted):
    model, processor = adapted
    inputs = processor(tiny.photo(0), "Hi?", return_tensors="pt")
    (hint,) = model.retrieve(**inputs)
    woven = []
    model.knowledge_tokens.register_forward_hook(lambda *given: woven.append(given[2]))
    model(**inputs)
    expected = list(model.get_input_embeddings()(torch.tensor(hint.token_ids)))
    for entry in reversed(hint.entries):  # the tiny tokenizer has one token for each letter
        start, weight = hint.text.index(entry.text), max(entry.score, 0) / hint.entries[0].score
        word = slice(start, start + len(entry.text))
        expected[word] = [None, *(weight * one for one in expected[word])]
    assert len(hint.entries) > 1
    for found, wanted in zip(woven[0], expected, strict=True):
        assert wanted is None or torch.allclose(found, wanted, atol=1e-6)


@pytest.mark.hub
def test_an_adapter_loads_by_hub_id_on_the_revision_of_its_base(host, siglip, python, tmp_path):
    with fake_hub.serve() as hub:
        python(
            f"""
            import kaug_hf, torch, transformers as tf
            from huggingface_hub import HfApi
            from PIL import Image
            for name, folder in (("me/host", {host("llava")!r}), ("me/encoder", {siglip!r})):
                HfApi().create_repo(name)
                HfApi().upload_folder(repo_id=name, folder_path=folder)
            store = kaug_hf.build_store(["dog", "boat"], "me/encoder")
            model, processor = kaug_hf.load("me/host", store, dtype=torch.float32, device="cpu")
            for name, weight in model.add_lora(2).named_parameters():
                if "lora_B" in name:
                    torch.nn.init.normal_(weight)
            model.push_to_hub("me/adapter")
            processor.push_to_hub("me/adapter")

            changed = tf.AutoModelForImageTextToText.from_pretrained("me/host")
            changed.lm_head.weight.data.normal_()
            changed.push_to_hub("me/host")
            photo = Image.new("RGB", (40, 40), "red")
            inputs = processor(photo, return_tensors="pt")
            for again in (
                tf.AutoModel.from_pretrained("me/adapter"),
                tf.pipeline("image-to-text", model="me/adapter", device="cpu").model,
                kaug_hf.load("me/adapter", dtype=torch.float32, device="cpu")[0],
            ):
                assert torch.equal(again(**inputs).logits, model(**inputs).logits)
            """,
            **fake_hub.environment(hub, tmp_path / "home"),
        )
