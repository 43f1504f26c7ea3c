"""What a run will do: defaults, then a recipe, then the user's own options."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from transformers import TrainingArguments

from kaug_hf.errors import InputError, one_line, require
from kaug_hf.hub.containment import read_config
from kaug_hf.runtime import best_device, best_dtype
from kaug_hf.training.presets import load_preset, preset_names


@dataclass(frozen=True)
class Recipe:
    """The keys of a file in `training/`.

    Args:
        model: A preset from `modeling/`, a JSON file like one, or a checkpoint to continue from.
        views: A preset from `processors/`, or a JSON file like one. A checkpoint keeps its own.
            The default is the model preset's `default_views`, or `siglip2`.
        store_size: About how many training captions go in the store. Every photo gives at least one.
        consensus: Weighs a caption by its CIDEr against its photo's others, to this power. 0 is off.
        min_steps: A small dataset gets more epochs, until it has this many steps.
        generation: The checkpoint's `generate` defaults.
        arguments: `TrainingArguments`.
        store_keys: What finds a caption: its `text`, or the `image` that it describes.
        settings: Config fields that replace the model's own.
        self_critical: `generate`'s options for the candidates. With them, the loss is self-critical.
        then: The recipe of the next stage, which continues from this one's best model.
        lora: The arguments of the model's `add_lora`. With them, only an adapter is trained.
        options: Those of one family's training.
    """

    model: str
    store_size: int
    consensus: float
    min_steps: int
    generation: dict[str, Any]
    arguments: dict[str, Any]
    views: str | None = None
    store_keys: str = "text"
    settings: dict[str, Any] = field(default_factory=dict)
    self_critical: dict[str, Any] | None = None
    then: str | None = None
    lora: dict[str, Any] | None = None
    options: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def continues(self) -> bool:
        return _is_checkpoint(self.model)

    @cached_property
    def family(self) -> str:
        return _family(self.model)

    def set_generation(self, model: Any) -> None:
        if unknown := model.generation_config.update(**self.generation):
            raise InputError(f"`generate` has no option {min(unknown)}; correct the recipe")

    def training_arguments(self, output_dir: Path, images: int) -> TrainingArguments:
        """The arguments, with the length of the run in `max_steps`."""
        device = best_device()
        use_cpu = self.arguments.get("use_cpu", device.type == "cpu")
        half = best_dtype(torch.device("cpu") if use_cpu else device) == torch.bfloat16
        automatic = {
            "use_cpu": use_cpu,
            "bf16": half and not self.arguments.get("fp16"),
            "dataloader_pin_memory": not use_cpu,
        }
        given = {**automatic, **self.arguments}
        if config := given.get("deepspeed"):
            require("deepspeed", "deepspeed")
            given["deepspeed"] = (
                load_preset("training/deepspeed", config) if isinstance(config, str) else config
            )
        try:
            args = TrainingArguments(**given, output_dir=str(output_dir), remove_unused_columns=False)
        except (TypeError, ValueError) as error:
            raise InputError(f"bad training arguments: {one_line(error)}") from error
        sizes = (args.train_batch_size, args.eval_batch_size, args.gradient_accumulation_steps)
        if min(*sizes, args.num_train_epochs) <= 0:
            raise InputError("batch sizes, gradient_accumulation_steps and num_train_epochs must be above 0")
        args._n_gpu = min(args.n_gpu, 1)  # without a launcher, DataParallel would split our lists wrongly
        if args.deepspeed:
            _start_deepspeed(args)
        if args.max_steps <= 0:
            batches = math.ceil(images / (args.train_batch_size * args.world_size))
            steps = math.ceil(batches / args.gradient_accumulation_steps) * args.num_train_epochs
            args.max_steps = max(math.ceil(steps), self.min_steps)
        return args


def resolve_recipe(
    name: str | None,
    model: str | None,
    views: str | None,
    arguments: Mapping[str, Any],
    lora: int | None = None,
) -> Recipe:
    if model and model.replace("_", "-") in preset_names("modeling") and not Path(model).is_file():
        model = model.replace("_", "-")  # a model type, such as xmodal_ctx
    if model and not name and model != "kaug" and not _is_checkpoint(model):
        name = load_preset("modeling", model).get("default_recipe")
    named = load_preset("training", name) if name else {}
    if unknown := set(named) - (keys := {key.name for key in fields(Recipe)}):
        raise InputError(f"recipe {name} has the unknown key {min(unknown)}; use {', '.join(sorted(keys))}")
    chosen: dict[str, Any] = {key: value for key, value in (("model", model), ("views", views)) if value}
    if {"num_train_epochs", "max_steps"} & set(arguments):
        chosen["min_steps"] = 0
    settings = load_preset("training", "default")
    if lora is not None:
        if lora < 1:
            raise InputError(f"--lora is {lora}; give the adapter's rank, such as 16")
        chosen["lora"] = {"rank": lora}
    start = model or named.get("model", settings["model"])
    continues, family = _is_checkpoint(start), _family(start)
    defaults = [f"default-{family}", *["continue"] * (continues and family != "kaug")]
    for layer in (
        *(load_preset("training", name) for name in defaults if name in preset_names("training")),
        named,
        {**chosen, "arguments": arguments},
    ):
        tables = [key for key in ("generation", "arguments", "options", "lora") if layer.get(key) is not None]
        merged = {key: {**(settings.get(key) or {}), **layer[key]} for key in tables}
        settings = {**settings, **layer, **merged}
    recipe = Recipe(**settings)
    if recipe.self_critical is not None and not continues:
        raise InputError(f"recipe {name} refines a trained model; give its folder as --model")
    if recipe.self_critical is not None and recipe.self_critical.get("num_return_sequences", 1) < 2:
        raise InputError("self-critical training compares candidates; set num_return_sequences to 2 or more")
    if recipe.store_keys not in ("text", "image"):
        raise InputError(f"store_keys is {recipe.store_keys!r}; choose text or image")
    return recipe


def _start_deepspeed(args: TrainingArguments) -> None:
    import deepspeed

    if not torch.distributed.is_initialized() and "LOCAL_RANK" not in os.environ:
        raise InputError(
            "DeepSpeed needs a launcher; start with `torchrun --nproc_per_node N -m kaug_hf train`"
        )
    deepspeed.init_distributed("gloo" if args.use_cpu else None)  # on a CPU, nothing else would


def _family(model: str) -> str:
    """The model type that will be trained. KAug wraps any stock model."""
    if model == "kaug":
        return model
    if not _is_checkpoint(model):
        return str(load_preset("modeling", model).get("model_type"))
    config = read_config(model, "model")
    return config["model_type"] if "format_version" in config else "kaug"


def _is_checkpoint(model: str) -> bool:
    """A preset's name wins over a folder of that name, which `--output-dir haav` may have made."""
    if model in (*preset_names("modeling"), "kaug") or Path(model).is_file():
        return False
    if not Path(model).is_dir() and "/" not in model:
        raise InputError(
            f"unknown model {model}; give a checkpoint, kaug, or one of {', '.join(preset_names('modeling'))}"
        )
    return True
