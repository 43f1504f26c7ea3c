"""HAAV against the authors' code: their outputs for a tiny model, and the paper's parameter counts."""

import re

import pytest
import torch
from safetensors.torch import load_file

from kaug_hf.modeling.haav import HAAVConfig, HAAVModel
from kaug_hf.training.presets import load_preset

RENAMES = {
    r"^view_gen\.obj_mlp": "view_encoder.projections.objects",
    r"^view_gen\.vis_mlp": "view_encoder.projections.grid",
    r"^view_gen\.txt_mlp_": "view_encoder.projections.text_",
    r"(projections\.\w+)\.0": r"\1.norm",
    r"(projections\.\w+)\.1": r"\1.linear",
    r"^encoder": "view_encoder.transformer",
    r"\.attention\.fc_(.)": r".\1_proj",
    r"\.attention\.m_k": ".slot_keys",
    r"\.attention\.m_v": ".slot_values",
    r"mhatt": "attention",
    r"_att\.": "_attention.",
    r"agg_layers": "level_attention",
    r"agg_views": "view_attention",
    r"pwff": "feed_forward",
    r"fc1": "up_proj",
    r"fc2": "down_proj",
    r"layer_norm": "norm",
    r"word_emb": "embed_tokens",
    r"decoder\.fc": "lm_head",
}


def rename(key):
    for pattern, replacement in RENAMES.items():
        key = re.sub(pattern, replacement, key)
    return key


def paper_model(**changes):
    return HAAVModel(HAAVConfig(**{**load_preset("modeling", "haav-paper"), **changes})).eval()


@pytest.fixture(scope="module")
def reference(shared_data):
    case = load_file(shared_data / "reference_outputs/haav.case.safetensors")
    weights = load_file(shared_data / "reference_outputs/haav.weights.safetensors")
    features = {name: case[name] for name in ("objects", "grid", "text_whole", "text_five")}
    model = paper_model(
        views={name: {"size": view.shape[-1]} for name, view in features.items()},
        hidden_size=32,
        intermediate_size=128,
        memory_slots=6,
        position_scale=(6 / 32) ** 0.5,
        vocab_size=60,
        contrastive_weight=0,
    )
    assert not model.load_state_dict({rename(k): v for k, v in weights.items()}, strict=False).missing_keys
    return model, {**features, "objects_mask": case["objects"].any(-1)}, case


def test_log_probs_match_the_authors(reference):
    model, features, case = reference
    log_probs = model(features=features, decoder_input_ids=case["input_ids"]).logits.log_softmax(-1)
    real = case["input_ids"] != 1
    torch.testing.assert_close(log_probs[real], case["log_probs"][real], atol=2e-5, rtol=0)


@pytest.mark.parametrize("use_cache", [True, False])
def test_beam_search_matches_the_authors(reference, use_cache):
    model, features, case = reference
    ids = model.generate(
        features=features, num_beams=5, length_penalty=0.0, max_new_tokens=20, use_cache=use_cache
    )
    for ours, theirs in zip(ids[:, 1:].tolist(), case["beam5_ids"].tolist(), strict=True):
        assert ours[: ours.index(3) + 1] == theirs[: theirs.index(3) + 1]


@pytest.mark.parametrize(("weight", "millions"), [(0, 13.52), (0.05, 15.36)])
def test_parameter_counts_match_the_paper(weight, millions):
    assert (
        round(paper_model(contrastive_weight=weight).num_parameters(only_trainable=True) / 1e6, 2) == millions
    )
