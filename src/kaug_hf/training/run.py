"""From a dataset to a checkpoint: a recipe's stages, each of which can resume."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

from transformers import TrainerState, TrainingArguments, set_seed
from transformers.integrations import deepspeed

from kaug_hf import distributed
from kaug_hf.data.feature_files import FeatureFiles
from kaug_hf.errors import InputError
from kaug_hf.hub.push import open_repository
from kaug_hf.training import output
from kaug_hf.training.base import best_evaluation, push_run
from kaug_hf.training.captioner import CaptionerStage
from kaug_hf.training.kaug import KAugStage
from kaug_hf.training.recipe import Recipe, resolve_recipe
from kaug_hf.training.stage import Sources, Stage

_EARLIER_STAGES = ("first-stage", "second-stage", "third-stage")
# A resumed run must agree on these. Its length, logging and saving may change.
_FIXED_ARGUMENTS = (
    "train_batch_size",
    "gradient_accumulation_steps",
    "learning_rate",
    "weight_decay",
    "optim",
    "seed",
)
# What these ask for is done in another way.
_REPLACED_ARGUMENTS = {
    "load_best_model_at_end": "the best model is always kept",
    "metric_for_best_model": "the best model is chosen by CIDEr",
    "save_only_model": "step checkpoints are for resuming",
}


class TrainResult(NamedTuple):
    """The saved model's folder, step and validation CIDEr, which is None if it was not validated."""

    folder: Path
    step: int
    cider: float | None


@contextmanager
def _progress_to_stderr() -> Iterator[None]:
    """Trainer and DeepSpeed print theirs."""
    with redirect_stdout(sys.stderr):
        yield


@_progress_to_stderr()
def train(
    dataset: str | Path,
    output_dir: str | Path,
    recipe: str | None = None,
    *,
    model: str | Path | None = None,
    views: str | None = None,
    encoder: str | None = None,
    cache_dir: str | Path | None = None,
    features: Sequence[str | Path] = (),
    unlabelled: str | Path | None = None,
    knowledge: str | Path | None = None,
    graph: Sequence[str | Path] = (),
    lora: int | None = None,
    **arguments: Any,
) -> TrainResult:
    """Train a model, or resume the same run. `arguments` are `TrainingArguments`.

    Args:
        features: HDF5 files of precomputed views.
        unlabelled: Photos with no captions, for HAAV's contrastive loss.
        knowledge: A store to train with in place of the usual one, or `none`.
        graph: ConceptNet's assertions or plain triples, for CLMIU.
        lora: Train an adapter of this rank, and leave the model's own weights alone.
    """
    distributed.join(arguments.get("use_cpu", False))
    folder = Path(output_dir)
    plan = resolve_recipe(recipe, str(model) if model else None, views, arguments, lora)
    if plan.continues and plan.family != "kaug" and (views or encoder):
        raise InputError("a checkpoint keeps its own views and encoder; leave out --views and --encoder")
    cache, files = Path(cache_dir or folder / "_cache"), FeatureFiles(features) if features else None
    sources = Sources(dataset, cache, encoder, files, unlabelled, knowledge, tuple(map(Path, graph)))
    if plan.then and (folder / "config.json").exists() and not (folder / _EARLIER_STAGES[0]).is_dir():
        raise InputError(f"{folder} already holds a model; choose another --output-dir")
    for name in _EARLIER_STAGES:
        if plan.then is None:
            break
        start = str(_run_stage(plan, sources, folder / name, folder).folder)
        # An earlier stage's learning rate would wreck a later one, and its many epochs would waste hours.
        arguments.pop("learning_rate", None)
        if (
            arguments.get("num_train_epochs", 0)
            > resolve_recipe(plan.then, start, None, {}).arguments["num_train_epochs"]
        ):
            del arguments["num_train_epochs"]
        plan = resolve_recipe(plan.then, start, None, arguments, lora)
        sources = sources._replace(graph=())  # the checkpoint has it now
    if plan.then:
        raise InputError(f"a recipe has at most {len(_EARLIER_STAGES) + 1} stages; look for a loop in `then`")
    return _run_stage(plan, sources, folder, folder)


def _run_stage(plan: Recipe, sources: Sources, folder: Path, final_folder: Path) -> TrainResult:
    for name, instead in _REPLACED_ARGUMENTS.items():
        if plan.arguments.get(name):
            raise InputError(f"leave out --{name}: {instead}")
    stage = _stage(plan, sources)
    args = plan.training_arguments(folder, len(stage))
    args.hub_model_id = args.hub_model_id or final_folder.absolute().name
    if args.push_to_hub and args.should_save:  # a bad name or token should not wait for the end
        open_repository(args.hub_model_id, args.hub_private_repo, args.hub_token)
    with distributed.main_first():
        output.claim(folder, stage.identity() | _identity(plan, sources, args))
    last = output.last_checkpoint(folder)
    if args.resume_from_checkpoint not in (None, True, "true", "True", last and str(last[0])):
        raise InputError(
            "leave out --resume_from_checkpoint: the same command resumes from its last checkpoint"
        )
    if last and last[1].global_step >= args.max_steps and output.is_finished(folder):
        distributed.say(f"{folder} has already finished")
        state = last[1]
    else:
        state = _train(stage, plan, sources, args, last)
    if args.push_to_hub and folder == final_folder and args.should_save:
        push_run(args)
    best = best_evaluation(state.log_history, "cider") or {"step": state.global_step, "eval_cider": None}
    return TrainResult(folder, best["step"], best["eval_cider"])


def _stage(plan: Recipe, sources: Sources) -> Stage:
    return KAugStage(plan, sources) if plan.family == "kaug" else CaptionerStage(plan, sources)


def _identity(plan: Recipe, sources: Sources, args: TrainingArguments) -> dict[str, Any]:
    """What every family's resumed run must agree on."""
    return {
        "knowledge": sources.knowledge and Path(sources.knowledge).name,
        "graph": [path.name for path in sources.graph] or None,
        "lora": plan.lora,
        "options": plan.options or None,
        "processes": args.world_size if args.world_size > 1 else None,
        "ZeRO stage": args.deepspeed and args.hf_deepspeed_config.get_value("zero_optimization.stage"),
        **{name: getattr(args, name) for name in _FIXED_ARGUMENTS},
    }


def _train(
    stage: Stage,
    plan: Recipe,
    sources: Sources,
    args: TrainingArguments,
    last: tuple[Path, TrainerState] | None,
) -> TrainerState:
    set_seed(args.seed)
    with _unsharded(args):
        trainer = stage.trainer(args)
    trainer.provenance = {
        "dataset": _public_name(sources.dataset),
        "examples": len(trainer.train_dataset),
        "start": _public_name(plan.model) if plan.continues else None,
    }
    if last:
        distributed.say(f"Resuming from step {last[1].global_step} of {args.max_steps}")
    with output.unfinished(Path(args.output_dir)):
        if last and last[1].global_step >= args.max_steps:  # only the last save is missing
            trainer._load_from_checkpoint(str(last[0]))
            trainer.state = last[1]
        else:
            trainer.train(resume_from_checkpoint=str(last[0]) if last else None)
        if trainer.best_evaluation() is None:
            trainer.save_model(_internal_call=True)
    return trainer.state


@contextmanager
def _unsharded(args: TrainingArguments) -> Iterator[None]:
    """ZeRO-3 would cut up every model as it loads, and the frozen work needs whole towers."""
    deepspeed.unset_hf_deepspeed_config()
    yield
    if args.deepspeed:
        deepspeed.set_hf_deepspeed_config(args.hf_deepspeed_config)


def _public_name(source: str | Path) -> str:
    """A Hub id, or the last part of a path: a card should not show the user's folders."""
    return Path(source).resolve().name if Path(source).exists() else str(source)
