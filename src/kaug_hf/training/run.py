"""From a folder of captioned photos to a checkpoint."""

import copy
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

from transformers import TrainerState, TrainingArguments, set_seed
from transformers.utils import SAFE_WEIGHTS_NAME

from kaug_hf.data.captions import load_captions
from kaug_hf.data.feature_files import FeatureFiles
from kaug_hf.errors import InputError
from kaug_hf.knowledge.encoders import canonical_name
from kaug_hf.training import output, prepare
from kaug_hf.training.cache import FeatureCache, file_digest, fingerprint
from kaug_hf.training.data import CachedCaptions, CaptionCollator, unlabelled_split
from kaug_hf.training.presets import load_preset
from kaug_hf.training.recipe import Recipe, resolve_recipe
from kaug_hf.training.trainer import CaptionTrainer, best_evaluation

_FIRST_STAGE = "first-stage"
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
    "push_to_hub": "call push_to_hub on the finished model and its processor",
}


class TrainResult(NamedTuple):
    """The saved model's folder, step and validation CIDEr, which is None if it was not validated."""

    folder: Path
    step: int
    cider: float | None


class _Sources(NamedTuple):
    dataset: str | Path
    cache_dir: Path
    features: FeatureFiles | None
    unlabelled: str | Path | None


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
    **arguments: Any,
) -> TrainResult:
    """Train a captioner, or resume the same run. `arguments` are `TrainingArguments`.

    Args:
        features: HDF5 files of precomputed views.
        unlabelled: Photos with no captions, for HAAV's contrastive loss.
    """
    folder = Path(output_dir)
    plan = resolve_recipe(recipe, str(model) if model else None, views, arguments)
    if plan.continues and (views or encoder):
        raise InputError("a checkpoint keeps its own views and encoder; leave out --views and --encoder")
    sources = _Sources(
        dataset,
        Path(cache_dir or folder / "_cache"),
        FeatureFiles(features) if features else None,
        unlabelled,
    )
    if plan.then is None:
        return _run_stage(plan, sources, folder, encoder)
    if (folder / "config.json").exists() and not (folder / _FIRST_STAGE).is_dir():
        raise InputError(f"{folder} already holds a model; choose another --output-dir")
    first = _run_stage(plan, sources, folder / _FIRST_STAGE, encoder)
    # The first stage's learning rate would wreck the second, and its many epochs would waste hours.
    arguments.pop("learning_rate", None)
    usual = resolve_recipe(plan.then, str(first.folder), None, {}).arguments["num_train_epochs"]
    if arguments.get("num_train_epochs", 0) > usual:
        del arguments["num_train_epochs"]
    return _run_stage(resolve_recipe(plan.then, str(first.folder), None, arguments), sources, folder, None)


def _run_stage(plan: Recipe, sources: _Sources, folder: Path, encoder: str | None) -> TrainResult:
    dataset = sources.dataset
    for name, instead in _REPLACED_ARGUMENTS.items():
        if plan.arguments.get(name):
            raise InputError(f"leave out --{name}: {instead}")
    splits = load_captions(dataset)
    if "train" not in splits:
        raise InputError(f"{dataset} has no training split, only {', '.join(splits)}; give one that has")
    args = plan.training_arguments(folder, len(splits["train"]))
    settings = plan.settings if plan.continues else _model_settings(plan, encoder)
    digests = {name: [file_digest(row["image"]) for row in splits[name]] for name in ("train", "validation")}
    output.claim(folder, _identity(plan, settings, args, splits, digests, sources))

    last = output.last_checkpoint(folder)
    if args.resume_from_checkpoint not in (None, True, "true", "True", last and str(last[0])):
        raise InputError(
            "leave out --resume_from_checkpoint: the same command resumes from its last checkpoint"
        )
    if last and last[1].global_step >= args.max_steps and (folder / "config.json").exists():
        print(f"{folder} has already finished", file=sys.stderr)
        return _result(folder, last[1])
    trainer = _build_trainer(plan, settings, args, splits, digests, sources)
    if last:
        print(f"Resuming from step {last[1].global_step} of {args.max_steps}", file=sys.stderr)
    with redirect_stdout(sys.stderr):  # Trainer prints its progress
        trainer.train(resume_from_checkpoint=str(last[0]) if last else None)
    if best_evaluation(trainer.state.log_history) is None:
        trainer.publish()
    return _result(folder, trainer.state)


def _model_settings(plan: Recipe, encoder: str | None) -> dict[str, Any]:
    settings = load_preset("modeling", plan.model)
    default_views = settings.pop("default_views", "siglip2")
    settings |= load_preset("processors", plan.views or default_views) | plan.settings
    return {**settings, "encoder": canonical_name(encoder)} if encoder else settings


def _identity(
    plan: Recipe,
    settings: dict[str, Any],
    args: TrainingArguments,
    splits: Any,
    digests: dict[str, list[str]],
    sources: _Sources,
) -> dict[str, Any]:
    texts = [fingerprint([row["image_id"], row["captions"]]) for name in digests for row in splits[name]]
    return {
        "model": canonical_name(plan.model) if plan.continues else settings,
        "starting weights": plan.continues and file_digest({"path": Path(plan.model, SAFE_WEIGHTS_NAME)}),
        "dataset": fingerprint([digests, texts]),
        "store_size": plan.store_size,
        "consensus": plan.consensus,
        "store_keys": plan.store_keys,
        "self_critical": plan.self_critical,
        "settings": plan.settings,
        "features": sources.features and [path.name for path in sources.features.paths],
        "unlabelled": sources.unlabelled and Path(sources.unlabelled).name,
        **{name: getattr(args, name) for name in _FIXED_ARGUMENTS},
    }


def _build_trainer(
    plan: Recipe,
    settings: dict[str, Any],
    args: TrainingArguments,
    splits: Any,
    digests: dict[str, list[str]],
    sources: _Sources,
) -> CaptionTrainer:
    set_seed(args.seed)
    if plan.continues:
        model, processor = prepare.trained_captioner(plan.model, settings)
        if plan.self_critical is None:
            prepare.add_words(model, processor, splits["train"])
    else:
        model, processor = prepare.new_captioner(
            settings, splits["train"], sources.features.views if sources.features else ()
        )
    model.set_tokenizer(processor.tokenizer)
    if sources.unlabelled and (sources.features or not getattr(model.config, "contrastive_weight", 0)):
        raise InputError(
            "--unlabelled needs HAAV's contrastive loss, and views made from photos; leave it out"
        )
    if "label_smoothing_factor" in plan.arguments:  # Trainer's own would keep the labels from the model
        model.config.label_smoothing, args.label_smoothing_factor = args.label_smoothing_factor, 0.0
    longest = max(
        prepare.longest_caption(processor, splits["train"]), model.generation_config.max_new_tokens or 0
    )
    if unknown := model.generation_config.update(**{"max_new_tokens": longest, **plan.generation}):
        raise InputError(f"`generate` has no option {min(unknown)}; correct the recipe")

    try:
        copy.deepcopy(model.generation_config).update(**plan.self_critical or {})
    except ValueError as error:
        raise InputError(
            f"{' '.join(str(error).split()).rstrip('.')}; correct the recipe's self_critical"
        ) from error
    if sources.features:
        sources.features.check_used(model.config.external_views)

    cache = FeatureCache(sources.cache_dir / "features", model, processor, args.device)
    examples, validation = (
        CachedCaptions(splits[name], cache, digests[name], sources.features) for name in digests
    )
    if len(validation) < 2:
        raise InputError("CIDEr needs at least 2 readable validation photos; add more")
    if plan.self_critical is None:
        prepare.add_captions_to_store(model, examples, plan.store_size, sources.cache_dir / "texts")
    if plan.store_keys == "image":
        prepare.key_store_by_images(model, examples)
    examples.weigh_by_consensus(plan.consensus)
    image_ids = {*examples.rows["image_id"], *validation.rows["image_id"]}
    examples.retrieve(cache, image_ids)
    validation.retrieve(cache, image_ids)
    if not plan.continues:
        model.fit_features(examples.sample())
    if sources.unlabelled:
        held_out = (file_digest(row["image"]) for row in splits.get("test", ()))
        split, its_digests = unlabelled_split(
            sources.unlabelled, {*digests["train"], *digests["validation"], *held_out}
        )
        examples.unlabelled = CachedCaptions(split, cache, its_digests)
        examples.unlabelled.retrieve(cache)
    print(f"Training on {len(examples)} photos, validating on {len(validation)}", file=sys.stderr)
    return CaptionTrainer(
        model,
        args,
        CaptionCollator(processor, keep_references=plan.self_critical is not None),
        examples,
        validation,
        processing_class=processor,
        self_critical=plan.self_critical,
    )


def _result(folder: Path, state: TrainerState) -> TrainResult:
    best = best_evaluation(state.log_history) or {"step": state.global_step, "eval_cider": None}
    return TrainResult(folder, best["step"], best["eval_cider"])
