"""Two real processes train every family. One launch runs many jobs, since starting is the slow part."""

import functools
import json
import signal
from pathlib import Path

import captioners
import conversations
import launch
import pytest
import torch
from safetensors.torch import load_file

import kaug_hf
from kaug_hf.inference.generation import prepare, write_texts
from kaug_hf.training.presets import load_preset
from kaug_hf.training.run import train

pytestmark = pytest.mark.distributed

WORKER = Path(launch.__file__).with_name("training_worker.py")
ZERO3 = load_preset("training/deepspeed", "zero3")
ZERO3["zero_optimization"]["stage3_param_persistence_threshold"] = 0  # or tiny weights would all stay whole
ENGINES = {"ddp": None, "zero2": "zero2", "zero3": ZERO3}
# With dropout off, these must match one process.
STEADY = ["haav", "xmodal_ctx", "clmiu", "kaug", "lora"]
RESUMED = [*STEADY, "noisy"]
COMMON = {
    "max_steps": 4,
    "save_steps": 2,
    "eval_steps": 4,
    "logging_steps": 1,
    "warmup_steps": 0,
    "learning_rate": 1e-3,
    "per_device_train_batch_size": 2,
    "per_device_eval_batch_size": 1,
    "gradient_accumulation_steps": 2,
    "bf16": False,
    "use_cpu": True,
    "disable_tqdm": True,
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("distributed")


@pytest.fixture(scope="module")
def jobs(root, siglip, kaug_checkpoint):
    """Each job's arguments. Captions differ in length, so a wrongly scaled loss would show."""
    texts = [
        f"{' '.join(captioners.SENTENCES[i % 12].split()[: 2 + i % 3])} {'and so ' * (i % 4)}"
        for i in range(19)
    ]
    for split, rows in (("train", range(16)), ("validation", range(16, 19))):
        captioners.save_dataset(root / "split" / split, [texts[i] for i in rows], rows[0])
    steady = {name: 0.0 for name in vars(kaug_hf.XmodalCtxConfig()) if name.endswith("dropout")}
    presets = {
        "haav": {**captioners.NO_DROPOUT, "contrastive_weight": 0},
        "xmodal_ctx": {**steady, "model_type": "xmodal_ctx", "default_views": "context"},
        "noisy": {},
    }
    jobs = {
        name: {"model": captioners.save_preset(root / f"{name}.json", **settings), "encoder": siglip}
        for name, settings in presets.items()
    }
    jobs["noisy"] |= {"activation_checkpointing": True}
    jobs["bf16"] = {**jobs["noisy"], "bf16": True}
    clmiu = captioners.save_clmiu_preset(
        root / "clmiu.json", keep_matching=False, **captioners.CLMIU_NO_DROPOUT
    )
    jobs["clmiu"] = {"model": clmiu, "encoder": siglip, "activation_checkpointing": True}
    (root / "pretrain.json").write_text(json.dumps({"settings": {"pretraining": True}}))
    jobs["pretraining"] = {
        "recipe": str(root / "pretrain.json"),
        "model": captioners.save_clmiu_preset(root / "whole.json"),
        "encoder": siglip,
        "eval_strategy": "no",
    }
    # LoRA and the projector, on rows of which some have no photo.
    recipe = {
        "settings": {"hint_dropout": 0.0, "hint_noise": 0.0},
        "options": {"connector_learning_rate": 0.001},
    }
    (root / "kaug.json").write_text(json.dumps(recipe))
    jobs["kaug"] = {
        "recipe": str(root / "kaug.json"),
        "model": kaug_checkpoint,
        "dataset": str(conversations.save_llava(root / "llava", photos=13, text_only=3)),
        "activation_checkpointing": True,
    }
    jobs["kaug-bf16"] = {**jobs["kaug"], "bf16": True}
    jobs["lora"] = {"model": str(root / "ddp/haav"), "lora": 2}
    jobs["self-critical"] = {"recipe": "self-critical", "model": str(root / "ddp/noisy")}
    return {name: {**COMMON, "dataset": str(root / "split"), **job} for name, job in jobs.items()}


@pytest.fixture(scope="module")
def trained(root, jobs):
    """The folder of an engine's runs: whole ones, and `killed-` ones that a second launch finished."""

    def start(engine, names, **options):
        listed = [
            {
                **jobs[name.removeprefix("killed-")],
                "output_dir": str(root / engine / name),
                "cache_dir": str(root / engine / "cache"),
                "deepspeed": ENGINES[engine],
                **extra,
            }
            for name, extra in names.items()
        ]
        (root / "jobs.json").write_text(json.dumps(listed))
        return launch.run(WORKER, root / "jobs.json", **options)

    started = set()

    @functools.cache
    def run(engine):
        assert engine not in started, "its launch failed in an earlier test"
        started.add(engine)
        if engine == "zero2":
            start(engine, {"haav": {}})
            return root / engine
        if engine != "ddp":
            run("ddp")  # some jobs start from its models
        stops = {f"killed-{name}": {"stop": "kill" if name == RESUMED[-1] else "raise"} for name in RESUMED}
        results = start(engine, {**{name: {} for name in jobs}, **stops}, check=False)
        assert [status for status, _, _ in results] == [-signal.SIGKILL] * 2, results[0][2][-5000:]
        start(engine, {name: {} for name in stops})
        return root / engine

    return run


@pytest.fixture(scope="module")
def alone(root, jobs):
    @functools.cache
    def run(name):
        job = {**jobs[name], "per_device_train_batch_size": 8, "gradient_accumulation_steps": 1}
        return train(**job, output_dir=root / "alone" / name).folder

    return run


def logged(folder, name):
    state = json.loads((folder / "checkpoint-4/trainer_state.json").read_text())
    return [record[name] for record in state["log_history"] if name in record]


def seen(folder):
    return [json.loads((folder / f"seen-{rank}.json").read_text()) for rank in range(2)]


def weights(folder):
    (file,) = folder.glob("*model.safetensors")
    return load_file(file)


def outputs(folder):
    model, processor = kaug_hf.load(folder, dtype=torch.float32, device="cpu")
    return write_texts(model, processor, prepare(processor, captioners.photos(2)), max_new_tokens=6)


@pytest.mark.parametrize(
    ("engine", "name"), [("zero2", "haav"), *((e, n) for e in ("ddp", "zero3") for n in STEADY)]
)
def test_two_processes_equal_one_on_the_same_global_batch(trained, alone, engine, name):
    folder = trained(engine) / name
    wrapper = "DistributedDataParallel" if engine == "ddp" else "DeepSpeedEngine"
    for one in seen(folder):
        assert (one["processes"], one["engine"]) == (2, wrapper)
        assert (one["stage"], one["sharded"]) == (
            None if engine == "ddp" else int(engine[-1]),
            engine == "zero3",
        )
    assert len(logged(folder, "loss")) == 4
    for figure in ("loss", "grad_norm"):
        assert logged(folder, figure) == pytest.approx(logged(alone(name), figure), rel=2e-3)
    assert logged(folder, "eval_cider") == pytest.approx(logged(alone(name), "eval_cider"), abs=0.01)
    # Whole tensors, loaded with no DeepSpeed. Adam magnifies rounding where a gradient is nearly zero.
    torch.testing.assert_close(weights(folder), weights(alone(name)), atol=5e-3, rtol=0)
    assert outputs(folder) == outputs(alone(name))


@pytest.mark.parametrize("engine", ["ddp", "zero3"])
@pytest.mark.parametrize("name", RESUMED)
def test_a_killed_run_resumes_to_the_same_weights(trained, engine, name):
    whole, killed = trained(engine) / name, trained(engine) / f"killed-{name}"
    assert seen(killed)[0]["steps"] == [2, 2, 3, 3]
    torch.testing.assert_close(weights(killed), weights(whole), atol=1e-6, rtol=0)
    assert outputs(killed / "checkpoint-4") == outputs(whole)


@pytest.mark.parametrize("engine", ["ddp", "zero3"])
def test_the_queue_and_momentum_encoder_agree_across_processes(trained, engine):
    folder = trained(engine) / "noisy"
    first, second = seen(folder)
    assert first["checkpointing"]
    assert first["contrast"] == second["contrast"]
    saved = weights(folder)
    assert saved["contrast.enqueued"] == 4 * 8 * 4  # steps, photos, views
    name = "projections.grid.linear.weight"
    assert 0 < (saved[f"contrast.momentum_encoder.{name}"] - saved[f"view_encoder.{name}"]).abs().max() < 0.01


@pytest.mark.parametrize("engine", ["ddp", "zero3"])
def test_bfloat16_pretraining_and_self_critical_training_run(trained, engine):
    folder = trained(engine)
    assert logged(folder / "bf16", "loss") == pytest.approx(logged(folder / "noisy", "loss"), rel=0.1)
    for name, weight in weights(folder / "noisy").items():
        assert not name.startswith("retriever.") or torch.equal(weights(folder / "bf16")[name], weight)
    assert len(logged(folder / "self-critical", "eval_cider")) == 2
    assert logged(folder / "kaug-bf16", "loss") == pytest.approx(logged(folder / "kaug", "loss"), rel=0.1)
    assert len(logged(folder / "pretraining", "reconstruction_loss")) == 4
    for name in ("bf16", "kaug-bf16", "self-critical", "pretraining"):
        assert len(outputs(folder / name)) == 2


def test_an_adapter_and_its_projector_are_saved_whole_under_zero3(trained, kaug_checkpoint):
    saved, start = weights(trained("zero3") / "kaug"), weights(Path(kaug_checkpoint))
    (projector,) = [name for name in saved if "connector" in name]
    assert saved[projector].shape == start[projector].shape
    assert not torch.equal(saved[projector], start[projector])
    assert all(tensor.any() for name, tensor in saved.items() if "lora_B" in name)
    torch.testing.assert_close(saved, weights(trained("ddp") / "kaug"), atol=1e-3, rtol=0)


def test_each_photo_is_cached_once(trained, alone):
    shared, single = (
        {file.name: load_file(file) for file in folder.glob("features/*/??/*")}
        for folder in (trained("ddp") / "cache", alone("haav") / "_cache")
    )
    assert len(shared) == 19
    torch.testing.assert_close(shared, single, atol=0.05, rtol=0)
