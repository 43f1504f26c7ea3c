"""A captioner's training stage: from captioned photos to a trainer."""

import copy
import logging
from pathlib import Path
from typing import Any

from transformers import TrainingArguments
from transformers.utils import SAFE_WEIGHTS_NAME

from kaug_hf import distributed
from kaug_hf.data.captions import load_captions
from kaug_hf.errors import InputError, one_line
from kaug_hf.hub.containment import read_config
from kaug_hf.knowledge.encoders import canonical_name
from kaug_hf.knowledge.graph.build import graph_files
from kaug_hf.modeling.captioner.model import CaptionerModel
from kaug_hf.modeling.clmiu import CLMIUModel
from kaug_hf.training import prepare, stores
from kaug_hf.training.cache import file_digest, fingerprint, split_digests
from kaug_hf.training.concept_graph import cached_graph
from kaug_hf.training.data import CachedCaptions, CaptionCollator, unlabelled_split
from kaug_hf.training.features import FeatureCache
from kaug_hf.training.presets import load_preset
from kaug_hf.training.recipe import Recipe
from kaug_hf.training.stage import Sources
from kaug_hf.training.trainer import CaptionTrainer

logger = logging.getLogger(__name__)


class CaptionerStage:
    def __init__(self, plan: Recipe, sources: Sources) -> None:
        self.plan, self.sources = plan, sources
        with distributed.main_first():
            self.splits = load_captions(sources.dataset)
        if "train" not in self.splits:
            raise InputError(
                f"{sources.dataset} has no training split, only {', '.join(self.splits)}; give one that has"
            )
        self.settings = plan.settings if plan.continues else _model_settings(plan, sources.encoder)
        if plan.continues and plan.family == "clmiu":
            # Self-critical training has no true captions to keep the matching head in step with.
            refining = {"keep_matching": False} if plan.self_critical is not None else {}
            self.settings = {"pretraining": False, **self.settings, **refining}
        if sources.graph and plan.continues:
            raise InputError("a checkpoint keeps its own graph; leave out --graph")
        if sources.graph and (plan.family != "clmiu" or self.settings.get("graph_layers") == []):
            logger.warning("This model reads no concept graph, so --graph is unused")
        self.edges = [file_digest(file) for file in graph_files(sources.graph)]
        self.digests = {name: split_digests(self.splits[name]) for name in ("train", "validation")}

    def __len__(self) -> int:
        return len(self.splits["train"])

    def identity(self) -> dict[str, Any]:
        plan, sources = self.plan, self.sources
        rows = (row for name in self.digests for row in self.splits[name])
        texts = [fingerprint([row["image_id"], row["captions"]]) for row in rows]
        return {
            "model": canonical_name(plan.model) if plan.continues else self.settings,
            "starting weights": plan.continues and file_digest(Path(plan.model, SAFE_WEIGHTS_NAME)),
            "dataset": fingerprint([self.digests, texts]),
            "store_size": plan.store_size,
            "consensus": plan.consensus,
            "store_keys": plan.store_keys,
            "self_critical": plan.self_critical,
            "settings": plan.settings,
            "edges": self.edges or None,
            "features": sources.features and [path.name for path in sources.features.paths],
            "unlabelled": sources.unlabelled and Path(sources.unlabelled).name,
        }

    def trainer(self, args: TrainingArguments) -> CaptionTrainer:
        model, processor = self._model(args)
        examples, validation = self._examples(model, processor, args)
        distributed.say(f"Training on {len(examples)} photos, validating on {len(validation)}")
        return CaptionTrainer(
            model,
            args,
            CaptionCollator(processor, keep_references=self.plan.self_critical is not None),
            examples,
            validation,
            processing_class=processor,
            self_critical=self.plan.self_critical,
        )

    def _model(self, args: TrainingArguments) -> tuple[CaptionerModel, Any]:
        plan, sources, splits, settings = self.plan, self.sources, self.splits, self.settings
        if plan.continues:
            model, processor = prepare.trained_captioner(plan.model, settings)
            if plan.lora and not model.has_adapter:
                model.add_lora(**plan.lora)
            # An adapter keeps its base's words, and so does the stage that follows pre-training.
            follows_pretraining = read_config(plan.model, "model").get("pretraining")
            if plan.self_critical is None and not (model.has_adapter or follows_pretraining):
                prepare.add_words(model, processor, splits["train"])
        elif plan.lora:
            raise InputError("LoRA adapts a trained captioner; give its folder as --model")
        else:
            model, processor = prepare.new_captioner(
                settings, splits["train"], sources.features.views if sources.features else ()
            )
        model.set_tokenizer(processor.tokenizer)
        if sources.unlabelled and (sources.features or not getattr(model.config, "contrastive_weight", 0)):
            raise InputError(
                "--unlabelled needs HAAV's contrastive loss, and views made from photos; leave it out"
            )
        if getattr(model, "matching_head", None) is not None and args.train_batch_size < 2:
            raise InputError(
                "matching learns from other photos in the batch; give a batch size of at least 2"
            )
        if "label_smoothing_factor" in plan.arguments:  # Trainer's own would keep the labels from the model
            model.config.label_smoothing, args.label_smoothing_factor = args.label_smoothing_factor, 0.0
        longest = max(
            prepare.longest_caption(processor, splits["train"]), model.generation_config.max_new_tokens or 0
        )
        model.generation_config.max_new_tokens = longest
        plan.set_generation(model)
        try:
            copy.deepcopy(model.generation_config).update(**plan.self_critical or {})
        except ValueError as error:
            raise InputError(f"{one_line(error).rstrip('.')}; correct the recipe's self_critical") from error
        if sources.features:
            sources.features.check_used(model.config.external_views)
        return model, processor

    def _examples(
        self, model: CaptionerModel, processor: Any, args: TrainingArguments
    ) -> tuple[CachedCaptions, CachedCaptions]:
        plan, sources, splits, digests = self.plan, self.sources, self.splits, self.digests
        cache = FeatureCache(sources.cache_dir / "features", model, processor, args.device)
        examples, validation = (
            CachedCaptions(splits[name], cache, digests[name], sources.features) for name in digests
        )
        if len(validation) < 2:
            raise InputError("CIDEr needs at least 2 readable validation photos; add more")
        if isinstance(model, CLMIUModel) and model.config.graph_layers and not plan.continues:
            captions, size = list(prepare.all_captions(examples.rows)), model.config.graph_size
            graph = cached_graph(captions, sources, self.edges, size, plan.options)
            model.set_graph(graph)
            if graph.entries and not sources.knowledge:
                stores.add_to_store(model, examples, graph.store_entries(), sources.cache_dir / "texts")
        if sources.knowledge:
            model.set_knowledge(None if sources.knowledge == "none" else sources.knowledge)
        elif plan.self_critical is None:
            stores.add_captions_to_store(model, examples, plan.store_size, sources.cache_dir / "texts")
        if plan.store_keys == "image":
            stores.key_store_by_images(model, examples)
        examples.weigh_by_consensus(plan.consensus)
        image_ids = {*examples.rows["image_id"], *validation.rows["image_id"]}
        examples.retrieve(cache, image_ids)
        validation.retrieve(cache, image_ids)
        if not plan.continues and model.config.standardize_features:
            model.fit_features(examples.sample())
        if sources.unlabelled:
            held_out = split_digests(splits.get("test", ()))
            split, its_digests = unlabelled_split(
                sources.unlabelled, {*digests["train"], *digests["validation"], *held_out}
            )
            examples.unlabelled = CachedCaptions(split, cache, its_digests)
            examples.unlabelled.retrieve(cache)
        return examples, validation


def _model_settings(plan: Recipe, encoder: str | None) -> dict[str, Any]:
    settings = load_preset("modeling", plan.model)
    settings.pop("default_recipe", None)
    default_views = settings.pop("default_views", "siglip2")
    settings |= load_preset("processors", plan.views or default_views) | plan.settings
    return {**settings, "encoder": canonical_name(encoder)} if encoder else settings
