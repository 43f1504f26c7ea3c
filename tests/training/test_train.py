import json
import runpy
from dataclasses import replace
from pathlib import Path

import captioners
import pytest
import tiny
import torch
import typer
from safetensors.torch import load_file
from transformers import AutoModel, AutoProcessor, pipeline
from typer.testing import CliRunner

from kaug_hf import HAAVConfig
from kaug_hf.cli import train as cli
from kaug_hf.data.captions import load_captions
from kaug_hf.errors import InputError
from kaug_hf.training import trainer as trainer_module
from kaug_hf.training.presets import load_preset, preset_names
from kaug_hf.training.recipe import resolve_recipe
from kaug_hf.training.run import train
from kaug_hf.training.trainer import CaptionTrainer

SCRIPTS = [
    "一只狗在草地上奔跑。",
    "एक कुत्ता दौड़ रहा है।",
    "Un garçon près de l'église.",
    "Кошка спит.",
    "Two dogs play, then rest.",
    "犬が走る。",
    "Ein Hund läuft!",
    "كلب يركض",
]
QUIET = {"disable_tqdm": True, "bf16": False, "use_cpu": True}


def captions_of(checkpoint, split):
    model, processor = AutoModel.from_pretrained(checkpoint), AutoProcessor.from_pretrained(checkpoint)
    ids = model.generate(**processor(images=list(split["image"])), image_ids=list(split["image_id"]))
    return processor.batch_decode(ids, skip_special_tokens=True)


@pytest.fixture
def options(siglip, tmp_path):
    return {"model": captioners.save_preset(tmp_path / "tiny.json"), "encoder": siglip, **QUIET}


@pytest.fixture
def photos(tmp_path):
    return captioners.save_dataset(tmp_path / "photos", captioners.SENTENCES)


@pytest.fixture(scope="module")
def trained(siglip, tmp_path_factory):
    """`kaug train` on eight photos and a caption file."""
    root = tmp_path_factory.mktemp("trained")
    folder = captioners.save_dataset(root / "photos", SCRIPTS)
    app = typer.Typer()
    app.command(context_settings=cli.CONTEXT_SETTINGS)(cli.train)
    preset = captioners.save_preset(root / "tiny.json", **captioners.NO_DROPOUT)
    paths = ["--model", preset, "--encoder", siglip, "--dataset", folder, "--output-dir", root / "model"]
    flags = (
        "--max_steps 120 --learning-rate=5e-3 --eval_steps 120 --save_steps 120 --label_smoothing_factor 0.05"
    )
    result = CliRunner().invoke(app, ["default", *map(str, paths), *flags.split()], catch_exceptions=False)
    return root / "model", folder, result


def test_eight_photos_in_many_scripts_train_and_decode_intact(trained):
    checkpoint, folder, _ = trained
    split = load_captions(folder)["train"]
    assert captions_of(checkpoint, split) == [group[0] for group in split["captions"]]


def test_the_command_reports_and_leaves_a_whole_checkpoint(trained):
    checkpoint, folder, result = trained
    assert result.stdout.startswith(f"{checkpoint}: step 120, validation CIDEr")
    assert len(result.stdout.splitlines()) == 1
    assert "Step 120: validation CIDEr" in result.stderr
    model, splits = AutoModel.from_pretrained(checkpoint), load_captions(folder)
    assert f"  {splits['validation'][0]['image_id']}: " in result.stderr
    assert set(model.knowledge.source_images) == set(splits["train"]["image_id"])
    assert model.config.label_smoothing == 0.05
    assert model.contrast.enqueued > 0
    assert not list(checkpoint.glob("*.bin"))
    assert not any("retriever" in name for name in load_file(checkpoint / "checkpoint-120/model.safetensors"))


def test_a_new_jpeg_is_captioned_in_one_call(trained, tmp_path):
    checkpoint, folder, _ = trained
    row = load_captions(folder)["train"][0]
    tiny.photo(int(Path(row["image_id"]).stem)).save(tmp_path / "new.jpg", quality=100, subsampling=0)
    assert pipeline("image-to-text", model=str(checkpoint))(str(tmp_path / "new.jpg")) == [
        {"generated_text": row["captions"][0]}
    ]


def test_a_looping_model_obeys_no_repeat_ngram_size(siglip, tmp_path, options):
    loop = "the dog and " * 8
    options["model"] = captioners.save_preset(tmp_path / "steady.json", **captioners.NO_DROPOUT)
    train(
        captioners.save_dataset(tmp_path / "photos", [loop] * 6),
        tmp_path / "model",
        **options,
        max_steps=60,
        learning_rate=1e-2,
        eval_strategy="no",
        save_strategy="no",
    )
    captioner = pipeline("image-to-text", model=str(tmp_path / "model"))

    def trigrams(**settings):
        result = captioner(tiny.photo(0), max_new_tokens=12, generate_kwargs={"num_beams": 1, **settings})
        tokens = captioner.processor.tokenizer.tokenize(result[0]["generated_text"])
        assert 3 < len(tokens) <= 12
        return [tuple(tokens[start : start + 3]) for start in range(len(tokens) - 2)]

    assert len(set(trigrams())) < len(trigrams())
    blocked = trigrams(no_repeat_ngram_size=3)
    assert len(set(blocked)) == len(blocked)
    # The store holds this very phrase, and the caption may still use it.
    assert captioner.model.knowledge.texts == [loop.strip()]
    assert ("▁the", "▁dog", "▁and") in blocked


def test_continuing_learns_new_words_and_extends_the_store(trained, tmp_path):
    checkpoint = trained[0]
    folder = captioners.save_dataset(tmp_path / "zoo", ["A giraffe grazes."] * 6, first_seed=50)
    train(
        folder, tmp_path / "model", model=checkpoint, max_steps=60, learning_rate=1e-2, eval_steps=60, **QUIET
    )
    assert captions_of(tmp_path / "model", load_captions(folder)["validation"]) == ["A giraffe grazes."] * 2
    assert AutoProcessor.from_pretrained(tmp_path / "model").tokenizer.tokenize("giraffe") == ["▁giraffe"]
    old, new = (AutoModel.from_pretrained(each).knowledge.texts for each in (checkpoint, tmp_path / "model"))
    assert new == [*old, "A giraffe grazes."]


def test_a_killed_run_resumes_to_the_same_weights(photos, tmp_path, options, monkeypatch):
    options |= {"max_steps": 8, "save_steps": 2, "eval_steps": 4, "per_device_train_batch_size": 4}
    train(photos, tmp_path / "whole", **options)
    steps, real = [], CaptionTrainer.training_step

    def dies_once(self, *args):
        steps.append(self.state.global_step)
        if len(steps) == 6:
            raise KeyboardInterrupt
        return real(self, *args)

    monkeypatch.setattr(CaptionTrainer, "training_step", dies_once)
    with pytest.raises(KeyboardInterrupt):
        train(photos, tmp_path / "killed", **options)
    assert AutoModel.from_pretrained(tmp_path / "killed").knowledge is not None
    (tmp_path / "killed/checkpoint-6").mkdir()  # as if the kill had cut a save short
    (tmp_path / "killed/checkpoint-6/trainer_state.json").write_text('{"epo')
    result = train(photos, tmp_path / "killed", **options)
    assert train(photos, tmp_path / "killed", **options) == result
    assert steps == [0, 1, 2, 3, 4, 5, 4, 5, 6, 7]
    for file in ("model.safetensors", "checkpoint-8/model.safetensors"):
        torch.testing.assert_close(
            *(load_file(tmp_path / run / file) for run in ("whole", "killed")), atol=0, rtol=0
        )


def test_a_finished_run_can_be_made_longer(photos, tmp_path, options):
    for steps in (2, 3):
        result = train(photos, tmp_path / "model", **options, max_steps=steps, eval_strategy="no")
    assert result.step == 3
    # Four views of ten photos, three times.
    assert AutoModel.from_pretrained(result.folder).contrast.enqueued == 120


def test_the_best_checkpoint_is_kept_not_the_last(photos, tmp_path, options, monkeypatch):
    scores = iter([10.0, 30.0, 20.0])
    monkeypatch.setattr(trainer_module, "score_captions", lambda *_: {"cider": next(scores)})
    result = train(photos, tmp_path, **options, max_steps=3, eval_steps=1, save_steps=1, save_total_limit=3)
    assert (result.step, result.cider) == (2, 30.0)
    kept, second, last = (
        load_file(tmp_path / folder / "model.safetensors")["decoder.norm.weight"]
        for folder in ("", "checkpoint-2", "checkpoint-3")
    )
    assert torch.equal(kept, second)
    assert not torch.equal(kept, last)


def test_accumulation_gives_the_loss_of_the_whole_batch(siglip, tmp_path):
    folder = captioners.save_dataset(tmp_path / "photos", ["a dog " * count for count in range(1, 11)])
    preset = captioners.save_preset(tmp_path / "tiny.json", contrastive_weight=0, **captioners.NO_DROPOUT)
    records = []
    for size, steps in ((8, 1), (2, 4)):
        batch = {"per_device_train_batch_size": size, "gradient_accumulation_steps": steps}
        train(
            folder,
            tmp_path / str(size),
            model=preset,
            encoder=siglip,
            max_steps=1,
            eval_strategy="no",
            **batch,
            **QUIET,
        )
        records.append(
            json.loads((tmp_path / f"{size}/checkpoint-1/trainer_state.json").read_text())["log_history"][0]
        )
    for name in ("loss", "grad_norm"):
        assert records[0][name] == pytest.approx(records[1][name], rel=1e-4)


def test_another_runs_folder_is_left_alone(trained, photos, options):
    checkpoint = trained[0]
    before = (checkpoint / "model.safetensors").read_bytes()
    with pytest.raises(InputError, match=r"differs in .*dataset"):
        train(photos, checkpoint, **options)
    with pytest.raises(InputError, match="differs in model"):
        train(trained[1], checkpoint, model=checkpoint)
    assert (checkpoint / "model.safetensors").read_bytes() == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"recipe": "haav-flikr8k"}, "one of .*haav-flickr8k"),
        ({"model": "hav"}, "unknown model hav"),
        ({"views": "nothing"}, "no processors preset"),
        ({"epochs": 3}, "epochs"),
        ({"per_device_train_batch_size": 0}, "above 0"),
        ({"learning_rate": 1e30, "max_steps": 9, "eval_strategy": "no"}, "lower --learning_rate"),
    ],
)
def test_mistakes_are_named(photos, tmp_path, options, change, message):
    with pytest.raises(InputError, match=message):
        train(photos, tmp_path / "model", **{**options, **change})


def test_the_stock_trainer_script_trains(siglip, photos, tmp_path, capsys):
    script = runpy.run_path(str(Path(__file__).parents[2] / "training/plain_trainer.py"))
    script["main"](str(photos), str(tmp_path / "model"), siglip)
    captions = captions_of(tmp_path / "model", load_captions(photos)["validation"])
    assert all(caption.startswith("A ") for caption in captions)


@pytest.mark.parametrize("name", preset_names("training"))
def test_every_recipe_loads(name, tmp_path, trained):
    named = load_preset("training", name)
    model = str(trained[0]) if "self_critical" in named else "kaug" if "lora" in named else None
    recipe = resolve_recipe(name, model, None, {})
    assert recipe.training_arguments(tmp_path, 6000).max_steps > 0


def test_the_measured_recipe_is_what_a_plain_command_runs():
    assert replace(resolve_recipe("haav-flickr8k", None, None, {}), then=None) == resolve_recipe(
        None, "haav", None, {}
    )
    assert load_preset("processors", "siglip2")["views"] == HAAVConfig().views


def test_small_datasets_get_enough_steps_unless_a_length_is_given(tmp_path):
    def steps(**arguments):
        return resolve_recipe(None, None, None, arguments).training_arguments(tmp_path, 48).max_steps

    assert steps() == load_preset("training", "default")["min_steps"]
    assert steps(num_train_epochs=2, per_device_train_batch_size=10) == 10
