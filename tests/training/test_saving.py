"""Step checkpoints, and saves that fail."""

import errno
import json
import shutil
from pathlib import Path

import captioners
import pytest
import torch
from safetensors.torch import load_file
from transformers import TrainingArguments

import kaug_hf
from kaug_hf.training import base
from kaug_hf.training.run import train

QUIET = {"disable_tqdm": True, "bf16": False, "use_cpu": True, "per_device_train_batch_size": 4}


@pytest.fixture
def run(siglip, tmp_path):
    dataset = captioners.save_dataset(tmp_path / "photos", captioners.SENTENCES)
    options = {"model": captioners.save_preset(tmp_path / "tiny.json"), "encoder": siglip, **QUIET}
    return lambda name, **more: (
        train(dataset, tmp_path / name, **options, save_steps=2, eval_strategy="no", **more).folder
    )


def logits(folder):
    model, processor = kaug_hf.load(folder, dtype=torch.float32, device="cpu")
    return model(**processor(captioners.photos(2), captions=["A dog.", "A cat."])).logits


def test_a_step_checkpoint_captions_but_does_not_repeat_the_frozen_weights(run, tmp_path):
    folder = run("model", max_steps=4, save_total_limit=2)
    second, fourth = (folder / f"checkpoint-{step}/frozen.safetensors" for step in (2, 4))
    assert second.samefile(fourth)
    assert all(name.startswith("retriever.") for name in load_file(second))
    assert torch.equal(logits(folder / "checkpoint-4"), logits(folder))
    moved, expected = shutil.copytree(folder / "checkpoint-2", tmp_path / "moved"), logits(second.parent)
    shutil.rmtree(folder)
    for part in kaug_hf.load(moved, dtype=torch.float32, device="cpu"):
        part.save_pretrained(tmp_path / "again")
    assert torch.equal(logits(tmp_path / "again"), expected)


@pytest.mark.parametrize(
    ("owner", "function", "failure"),
    [
        (kaug_hf.HAAVProcessor, "save_pretrained", OSError(errno.ENOSPC, "No space left on device")),
        (torch, "save", RuntimeError("unexpected pos 704 vs 598")),
        (base, "write_record", OSError(errno.ENOSPC, "No space left on device")),
        (base, "write_record", KeyboardInterrupt()),
        (Path, "replace", KeyboardInterrupt()),
    ],
)
def test_a_failed_save_leaves_the_last_good_checkpoint(run, monkeypatch, owner, function, failure):
    steady = {"lr_scheduler_type": "constant", "warmup_steps": 0}
    folder = run("model", max_steps=2, **steady)
    before = logits(folder)

    def fail(*args, **kwargs):
        raise failure

    with monkeypatch.context() as patch:
        patch.setattr(owner, function, fail)
        is_kill = isinstance(failure, KeyboardInterrupt)
        with pytest.raises(
            KeyboardInterrupt if is_kill else kaug_hf.InputError, match=None if is_kill else "make room"
        ):
            run("model", max_steps=4, **steady)
    assert torch.equal(logits(folder), before)
    run("model", max_steps=4, **steady)
    assert torch.equal(logits(folder), logits(run("whole", max_steps=4, **steady)))
    assert json.loads((folder / "training_record.json").read_text())["training"]["steps"] == 4


def test_an_empty_tensor_is_refused_before_anything_is_written(siglip, tmp_path):
    model, _ = captioners.haav(siglip)
    with pytest.raises(kaug_hf.InputError, match="ZeRO-3"):
        model.save_pretrained(tmp_path, state_dict={**model.state_dict(), "lm_head.weight": torch.empty(0)})
    assert not list(tmp_path.iterdir())


def test_an_adapter_cannot_replace_its_base(run):
    folder = run("model", max_steps=1)
    model = kaug_hf.load(folder, device="cpu")[0].add_lora(2)
    with pytest.raises(kaug_hf.InputError, match="adapter's base"):
        base.Trainer(model, TrainingArguments(str(folder), use_cpu=True))
