import json

import captioners
import pytest
import torch
from safetensors.torch import load_file

from kaug_hf import InputError
from kaug_hf.processors.caption_tokenizer import train_tokenizer
from kaug_hf.training import self_critical
from kaug_hf.training.run import train
from kaug_hf.training.self_critical import CiderReward, score_candidates, self_critical_inputs
from kaug_hf.training.trainer import CaptionTrainer

REFERENCE = "a dog runs on the grass"
REWARD = CiderReward([[REFERENCE], *([sentence] for sentence in captioners.SENTENCES)])
SEARCH = {"num_beams": 3, "num_return_sequences": 3, "max_new_tokens": 6}
QUIET = {"disable_tqdm": True, "bf16": False, "use_cpu": True}


def test_a_whole_caption_outscores_its_beginning_and_the_end_counts():
    whole, stopped, endless = REWARD(
        [REFERENCE, "a dog runs on the", REFERENCE], [True, True, False], [[REFERENCE]]
    )[0]
    assert whole == pytest.approx(10)
    assert whole > endless > stopped


def test_the_references_full_stop_is_rewarded():
    with_stop, without = REWARD([f"{REFERENCE}.", REFERENCE], [True, True], [[f"{REFERENCE} ."]])[0]
    assert with_stop > without


def test_tokens_after_the_end_change_nothing():
    tokenizer = train_tokenizer([REFERENCE], 400)
    rows = [[2, *tokenizer(text).input_ids] for text in (REFERENCE, "a dog")]
    padded, noisy = (
        torch.tensor([row + [fill] * (12 - len(row)) for row in rows]) for fill in (1, rows[0][2])
    )
    inputs = score_candidates(padded, tokenizer, REWARD, [[REFERENCE]])
    torch.testing.assert_close(score_candidates(noisy, tokenizer, REWARD, [[REFERENCE]]), inputs)
    assert inputs["label_weights"][0, 0] > 0 > inputs["label_weights"][1, 0]


@pytest.fixture(params=["haav", "xmodal_ctx"])
def policy(request, siglip):
    settings = {
        "label_smoothing": 0.1,
        "contrastive_weight": 0,
        "tie_word_embeddings": False,
        **captioners.NO_DROPOUT,
        "word_dropout": 0.5,
    }
    model, processor = getattr(captioners, request.param)(siglip, **settings)
    model.set_tokenizer(processor.tokenizer)
    batch = {**processor(captioners.photos(2)), "image_ids": ["a", "b"], "references": [[REFERENCE]] * 2}
    return model.train(), processor.tokenizer, batch


def test_the_loss_is_the_policy_gradients_under_the_searchs_own_scores(policy):
    model, tokenizer, batch = policy
    rewards = torch.tensor([[3.0, 1.0, 0.0], [0.0, 0.5, 2.0]])
    loss = model(**self_critical_inputs(model, tokenizer, lambda *_: rewards, batch, SEARCH)).loss
    search = model.eval().generate(
        batch["pixel_values"], **SEARCH, output_scores=True, return_dict_in_generate=True
    )
    advantages = rewards - (rewards.sum(1, keepdim=True) - rewards) / 2
    torch.testing.assert_close(
        loss, -(advantages.flatten() * search.sequences_scores).mean(), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize("equal", [False, True])
def test_empty_samples_masked_views_and_equal_rewards_stay_finite(policy, monkeypatch, half, equal):
    model, tokenizer, batch = policy
    sequences = torch.tensor([[2, 3, 1, 1], [2, *tokenizer("A dog").input_ids][:4], [2, 9, 9, 9]] * 2)
    monkeypatch.setattr(model, "generate", lambda **_: sequences)
    batch["features"] = {"text_whole_ids": torch.full((2, 1, 16), -1)}
    reward = (lambda *_: torch.full((2, 3), 0.7)) if equal else REWARD
    with torch.autocast("cpu", torch.bfloat16, enabled=half):
        loss = model(**self_critical_inputs(model, tokenizer, reward, batch, SEARCH)).loss
    loss.backward()
    gradients = torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None])
    assert loss.isfinite()
    assert gradients.isfinite().all()
    assert gradients.any() != equal


@pytest.fixture
def staged(siglip, tmp_path):
    """The arguments of a run with both stages."""
    preset = captioners.save_preset(tmp_path / "tiny.json", model_type="xmodal_ctx", default_views="context")
    (tmp_path / "recipe.json").write_text(json.dumps({"model": preset, "then": "self-critical"}))
    photos = captioners.save_dataset(tmp_path / "photos", captioners.SENTENCES)
    steps = {"max_steps": 4, "eval_steps": 4, "save_steps": 4}
    return (photos, tmp_path / "model", str(tmp_path / "recipe.json")), {"encoder": siglip, **steps, **QUIET}


def test_one_command_runs_both_stages_and_never_ends_worse(staged):
    arguments, options = staged
    result = train(*arguments, **options)
    first, second = (
        json.loads((result.folder / stage / "checkpoint-4/trainer_state.json").read_text())["log_history"]
        for stage in ("first-stage", "")
    )
    (first_cider,), ciders = (
        [log["eval_cider"] for log in stage if "eval_cider" in log] for stage in (first, second)
    )
    assert ciders[0] == pytest.approx(first_cider)
    assert result.cider == max(ciders)
    assert train(*arguments, **options) == result


def test_a_nan_is_reported_before_the_weights_change(staged, monkeypatch):
    trainers, real = [], CaptionTrainer.train
    monkeypatch.setattr(
        CaptionTrainer, "train", lambda self, **options: trainers.append(self) or real(self, **options)
    )
    monkeypatch.setattr(
        self_critical, "cider_d", lambda candidates, *_: torch.full((len(candidates),), torch.nan)
    )
    with pytest.raises(InputError, match="is nan at step 1"):
        train(*staged[0], **staged[1])
    start = load_file(staged[0][1] / "first-stage/model.safetensors")
    assert all(torch.equal(trainers[1].model.state_dict()[name], weight) for name, weight in start.items())
