import copy
import json

import captioners
import pytest
import tiny
import torch
import transformers as tf
from torch.nn.functional import cosine_similarity

import kaug_hf
from kaug_hf import int8, runtime

pytestmark = pytest.mark.skipif(not runtime.has_int8(), reason="needs a CPU with VNNI")
WIDE = {"hidden_size": 256, "intermediate_size": 320, "num_hidden_layers": 2, "num_attention_heads": 4}
PIXELS = torch.randn(3, 3, 40, 40, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def tower():
    torch.manual_seed(0)
    model = tf.SiglipVisionModel(tf.SiglipVisionConfig(**WIDE, image_size=40, patch_size=8)).eval()
    for name, weight in model.named_parameters():
        if "bias" in name or "norm" in name:
            weight.data += 0.3 * torch.randn_like(weight)
    model.encoder.layers[0].layer_norm1.weight.data[5] = 20  # real towers have such channels
    return model


@torch.no_grad()
def encode(tower, pixels=PIXELS):
    with int8.products(tower):
        return tower(pixels.to(tower.dtype)).last_hidden_state.float()


@pytest.mark.parametrize("activations", [torch.float32, torch.bfloat16])
def test_close_to_float32_whatever_the_batch(tower, activations, monkeypatch):
    monkeypatch.setattr(int8, "best_dtype", lambda _: activations)
    monkeypatch.setattr(int8, "_TOKENS_AT_ONCE", 50)
    monkeypatch.setattr(int8, "_SCORES_AT_ONCE", 3 * 25 * 25)
    exact = encode(tower)
    rounded = encode(int8.allowed(tower))
    assert not torch.equal(rounded, exact)
    assert cosine_similarity(rounded, exact, dim=-1).min() > 0.999
    beside_a_giant = encode(tower, torch.cat([PIXELS[:1], 1000 * PIXELS[1:]]))
    assert torch.equal(beside_a_giant[0], rounded[0])


@torch.no_grad()
def test_a_text_tower_needs_only_its_last_token():
    torch.manual_seed(0)
    config = tf.SiglipTextConfig(**WIDE, vocab_size=50, bos_token_id=1, eos_token_id=2)
    whole, ids = int8.allowed(tf.SiglipTextModel(config).eval()), torch.randint(50, (3, 64))
    int8.last_token_only(short := copy.deepcopy(whole))
    with int8.products(whole), int8.products(short):
        wanted, got = whole(ids), short(ids)
    assert got.last_hidden_state.shape[1] == 1
    assert cosine_similarity(got.pooler_output, wanted.pooler_output).min() > 0.9999


def test_only_when_allowed(tower, monkeypatch):
    exact = tower(PIXELS).last_hidden_state
    assert not int8.is_used(tower)
    torch.testing.assert_close(encode(tower), exact)
    assert int8.is_used(copy.deepcopy(tower).bfloat16())
    with torch.autocast("cpu"):
        assert cosine_similarity(encode(tower), exact, dim=-1).min() > 0.99
    assert tower.encoder.layers[0] in int8._packed

    encode(int8.allowed(tower))
    with torch.no_grad():
        torch.testing.assert_close(tower(PIXELS).last_hidden_state, exact)
    with int8.products(tower):
        tower(PIXELS).last_hidden_state.square().sum().backward()
    assert tower.encoder.layers[0].mlp.fc1.weight.grad.any()
    monkeypatch.setenv("KAUG_INT8", "0")
    torch.testing.assert_close(encode(tower), exact)


def test_weights_are_kept_and_followed(tower):
    before = copy.deepcopy(tower.state_dict())
    first = encode(int8.allowed(tower))
    torch.testing.assert_close(tower.state_dict(), before, atol=0, rtol=0)
    twin = copy.deepcopy(tower)
    with torch.no_grad():
        tower.encoder.layers[1].mlp.fc2.weight.neg_()
    assert cosine_similarity(encode(tower), first, dim=-1).mean() < 0.99
    assert torch.equal(encode(twin), first)


def test_gelu_outputs_of_any_size_stay_in_range():
    inputs = torch.randn(400, 64, generator=torch.Generator().manual_seed(0)) - 1
    for dtype in (torch.float32, torch.bfloat16):
        rows = torch.nn.functional.gelu(inputs * torch.logspace(-4, 4, 400)[:, None]).to(dtype)
        levels, factors = int8._round_gelu(rows.clone())
        error = levels.float() + 128 - int8._GELU_ZERO - rows.float() * factors.float()
        assert error.abs().max() <= 1


def test_which_interfaces_choose_it(tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "_MIN_WIDTH", 32)
    for part in captioners.haav(tiny.save_siglip(tmp_path / "siglip")):
        part.save_pretrained(folder := str(tmp_path / "haav"))
    assert int8.is_used(kaug_hf.load(folder, device="cpu")[0])
    assert int8.is_used(tf.pipeline("image-to-text", folder, device="cpu").model)
    assert not int8.is_used(kaug_hf.load(folder, dtype=torch.float32)[0])
    assert not int8.is_used(tf.pipeline("image-to-text", folder, dtype=torch.float32).model)
    assert not int8.is_used(tf.AutoModel.from_pretrained(folder))


@pytest.mark.parametrize("kind", ["idefics3", "smolvlm"])
def test_a_host_uses_it_only_with_knowledge(kind, host, store, monkeypatch):
    monkeypatch.setattr(int8, "_MIN_WIDTH", 32)
    model, processor = kaug_hf.load(host(kind), store, device="cpu")
    inputs = processor([tiny.photo(0)], return_tensors="pt")
    layer = model.host.model.vision_model.encoder.layers[0]
    model.generate(**inputs, guidance=0, max_new_tokens=1)
    assert layer not in int8._packed
    model.generate(**inputs, max_new_tokens=1)
    assert layer in int8._packed


@pytest.mark.parametrize("compare", [False, True])
def test_a_comparison_leaves_the_host_as_it_is(compare, host, store, tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "_MIN_WIDTH", 32)
    model, processor = kaug_hf.load(host("idefics3"), store, device="cpu")
    dataset = captioners.save_dataset(tmp_path / "photos", ["a dog", "a bus"])
    options = {"processor": processor, "max_new_tokens": 2, "output": tmp_path / "run"}
    kaug_hf.evaluate("captions", model, dataset, compare=compare, **options)
    assert (model.host.model.vision_model.encoder.layers[0] in int8._packed) != compare
    assert {json.loads(file.read_text())["int8"] for file in tmp_path.rglob("result.json")} == {not compare}
