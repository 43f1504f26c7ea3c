"""KAug's training stage: from conversations or captions to a trainer."""

from dataclasses import dataclass, fields
from itertools import chain
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from transformers import TrainingArguments

from kaug_hf import distributed
from kaug_hf.errors import InputError
from kaug_hf.hub.containment import read_config
from kaug_hf.inference.loading import OWN, load
from kaug_hf.knowledge.encoders import canonical_name
from kaug_hf.modeling.adapters import sample_weights
from kaug_hf.modeling.kaug import KAugConfig, KAugModel, KAugProcessor, hosts
from kaug_hf.modeling.kaug.model import DEFAULT_HOST
from kaug_hf.processors.text import as_sentence
from kaug_hf.training.cache import fingerprint, photo_digests
from kaug_hf.training.kaug.answers import AnswerTokenizer
from kaug_hf.training.kaug.cache import PhotoCache
from kaug_hf.training.kaug.collator import ConversationCollator
from kaug_hf.training.kaug.examples import own_entries, photos_of, read_examples
from kaug_hf.training.kaug.trainer import KAugTrainer, upcast_trained
from kaug_hf.training.recipe import Recipe
from kaug_hf.training.stage import Sources


@dataclass(frozen=True)
class Options:
    """A KAug recipe's `options`.

    Args:
        group_size: The most conversations about one photo in an example. They share the photo's reading.
        max_length: Longer conversations lose their end. The hint comes on top.
        connector_learning_rate: With one, the layers after the vision tower are trained too.
        caption_beams: A model that learns captions decodes with at least this many beams.
    """

    group_size: int = 5
    max_length: int = 2048
    connector_learning_rate: float | None = None
    caption_beams: int = 3


class KAugStage:
    def __init__(self, plan: Recipe, sources: Sources) -> None:
        self.plan, self.sources = plan, sources
        self.name = DEFAULT_HOST if plan.model == "kaug" else plan.model
        _check(plan, sources)
        self.options = Options(**plan.options)
        config = read_config(self.name, "model")
        by_turn = config.get("host_config", config).get("model_type") == "instructblip"
        group_size = 1 if by_turn else self.options.group_size  # a Q-Former's rows share nothing
        with distributed.main_first():
            self.train, self.validation = read_examples(sources.dataset, group_size, by_turn, plan.consensus)
        self.photos = photos_of(self.train + self.validation)
        self.digests = photo_digests(list(self.photos), lambda key: self.photos[key].read())

    def __len__(self) -> int:
        return len(self.train)

    def identity(self) -> dict[str, Any]:
        rows = [
            fingerprint([[self.digests[photo.key] for photo in one.photos], one.turns, one.weight])
            for one in chain(*self.train, *self.validation)
        ]
        return {
            "model": canonical_name(self.name),
            "starting weights": sample_weights(Path(self.name)),
            "dataset": fingerprint([rows, len(self.train)]),
            "settings": self.plan.settings,
        }

    def trainer(self, args: TrainingArguments) -> KAugTrainer:
        model, processor = self._model(args)
        cache = PhotoCache(self.sources.cache_dir / "kaug", model, processor, len(self.photos))
        files = cache.encode(self.photos, self.digests)
        train, validation = (
            [example for example in split if all(photo.key in files for photo in example[0].photos)]
            for split in (self.train, self.validation)
        )
        filler = next((example[0] for example in train if example[0].photos), None)
        if filler is None:
            raise InputError(
                f"none of the training photos in {self.sources.dataset} can be read; replace them"
            )
        if captions := [one.turns[-1].text for one in chain(*train) if one.is_caption]:
            # Captions will be as these are: with no opening words, and left whole if they are not sentences.
            processor.caption_lead = ""
            processor.short_captions = mean(as_sentence(text) == text for text in captions) > 0.5
            decoding = model.generation_config
            decoding.num_beams = max(decoding.num_beams or 1, self.options.caption_beams)
        if not validation:
            args.eval_strategy, args.eval_on_start = "no", False
        own = own_entries(train + validation, model.knowledge) if model.knowledge else {}
        collator = ConversationCollator(
            AnswerTokenizer(model, processor, self.options.max_length), files, filler, own
        )
        sizes = [sum(map(len, split)) for split in (train, validation)]
        kind = "captions" if captions else "conversations"
        distributed.say(f"Training on {sizes[0]} {kind}, validating on {sizes[1]}")
        trainer = KAugTrainer(model, args, collator, train, validation or None, processing_class=processor)
        trainer.connector_learning_rate = self.options.connector_learning_rate
        return trainer

    def _model(self, args: TrainingArguments) -> tuple[KAugModel, KAugProcessor]:
        dtype = torch.bfloat16 if args.bf16 else torch.float16 if args.fp16 else torch.float32
        model, processor = load(self.name, self.sources.knowledge or OWN, device=args.device, dtype=dtype)
        model.config.update(self.plan.settings)
        self.plan.set_generation(model)
        trains_connector = self.options.connector_learning_rate is not None
        if model.has_adapter:
            connector = f"host.{hosts.parts(model.host).connector}"
            model.get_submodule(connector).requires_grad_(trains_connector)
            if model.knowledge_tokens is not None:
                model.knowledge_tokens.requires_grad_(model.knowledge is not None)
            upcast_trained(model)
            model.load_trained(self.name)  # again, now that nothing rounds them
            if trains_connector and connector not in model.config.adapter["modules"]:
                model.config.adapter["modules"].append(connector)
        else:
            model.add_lora(**self.plan.lora or {}, connector=trains_connector)
        return model, processor


def _check(plan: Recipe, sources: Sources) -> None:
    unused = {name: getattr(sources, name) for name in ("encoder", "features", "unlabelled", "graph")}
    if given := [name for name, value in {**unused, "views": plan.views}.items() if value]:
        raise InputError(
            f"KAug takes its encoder from its store and reads only photos; leave out --{given[0]}"
        )
    if plan.lora is None or plan.self_critical is not None:
        raise InputError(
            "KAug trains a LoRA adapter on given answers; use a recipe with `lora`, such as kaug's own"
        )
    if plan.arguments.get("label_smoothing_factor"):
        raise InputError("KAug's loss has no label smoothing; leave out --label_smoothing_factor")
    known = {"options": {one.name for one in fields(Options)}, "settings": set(KAugConfig.__annotations__)}
    for key, names in known.items():
        if unknown := set(getattr(plan, key)) - (names := names - {"host_config", "knowledge_tokens"}):
            raise InputError(
                f"the recipe's {key} have the unknown key {min(unknown)}; use {', '.join(sorted(names))}"
            )
    KAugConfig(**plan.settings)
    if not all(value is None or value > 0 for value in plan.options.values()):
        raise InputError("the recipe's options must be above 0; correct them")
