"""One batch of photos and prompts, answered with knowledge on, off or wrong."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import default_collate

from kaug_hf import int8
from kaug_hf.data.digests import digest, settings_digest
from kaug_hf.data.feature_files import FeatureFiles
from kaug_hf.errors import InputError
from kaug_hf.evaluation.greedy import decode_live_rows
from kaug_hf.evaluation.reuse import RememberingEncoder, recording, take, without_repeats, wrapped
from kaug_hf.inference.generation import prepare, write_texts
from kaug_hf.inference.loading import OWN, load
from kaug_hf.modeling.base import observed
from kaug_hf.modeling.kaug import hosts
from kaug_hf.modeling.kaug.model import DEFAULT_HOST

ON, OFF, WRONG = "on", "off", "wrong"
_SAMPLES = 64  # of each weight: enough to tell any training, and quick for any model


def load_named(model: Any, processor: Any, knowledge: Any) -> tuple[Any, Any, dict[str, str]]:
    """The model and its processor, and what a result calls the model and the knowledge."""
    if hasattr(model, "generate") or processor is not None:
        is_ours = hasattr(model, "knowledge") or hasattr(model, "members")
        if processor is None or not is_ours or knowledge != OWN:
            raise InputError("pass a loaded kaug_hf model with its processor, and use its set_knowledge()")
        return model, processor, {"model": model.name_or_path or type(model).__name__, "knowledge": OWN}
    names = " + ".join(map(str, model if isinstance(model, list | tuple) else [model or DEFAULT_HOST]))
    return *load(model, knowledge), {"model": names, "knowledge": str(knowledge or "none")}


class Answerer:
    """Args:
    new_tokens: KAug's limit. A captioner decodes as its checkpoint says, unless this is given.
    features: HDF5 files with a captioner's views. A model with no retriever then needs no photos.
    """

    def __init__(
        self,
        model: Any,
        processor: Any,
        new_tokens: int | None,
        features: Sequence[Path] = (),
        compare: bool = False,
    ) -> None:
        self.model, self.processor = model, processor
        self.members = list(getattr(model, "members", [model]))
        self.is_kaug = model.config.model_type == "kaug"
        # With knowledge off, KAug is exactly its host, whose image features a comparison shares.
        self.bars_int8 = self.is_kaug and (compare or model.knowledge is None)
        self.options: dict[str, Any] = {"do_sample": False} | (
            {"max_new_tokens": new_tokens} if new_tokens else {}
        )
        if self.is_kaug and new_tokens:  # a benchmark's protocol; `captions` has none
            self.options["num_beams"] = 1
        self.beams = self.options.get("num_beams") or model.generation_config.num_beams or 1
        self.files = FeatureFiles(features) if features else None
        if self.files:
            if self.is_kaug:
                raise InputError("KAug reads photos, not precomputed features; leave out --features")
            if any(member.config.external_views != model.config.external_views for member in self.members):
                raise InputError("the models read different precomputed views; evaluate them one at a time")
            self.files.check_used(model.config.external_views)
        self.needs_photos = not self.files or model.config.retriever_config is not None
        self._encoders: list[RememberingEncoder] = []

    def check(self, conditions: Sequence[str]) -> None:
        if self.needs_photos and self.model.config.retriever_config is None:
            raise InputError("this model has no retriever, so it cannot read photos; give --features")
        if list(conditions) != [ON] and any(member.knowledge is None for member in self.members):
            raise InputError("this model has no store to turn off or to get wrong; give one with --knowledge")
        if WRONG in conditions and (len(self.members) > 1 or self.files):
            raise InputError("wrong knowledge needs one model that reads photos; add --no-wrong-knowledge")

    def describe(self) -> dict[str, Any]:
        """What decides the answers, besides the prompts."""
        settings = [self.options, self.processor.to_dict()]
        for member in self.members:
            settings += [member.config.to_diff_dict(), member.generation_config.to_diff_dict()]
        if self.files:
            settings += [(path.stat().st_size, path.stat().st_mtime_ns) for path in self.files.paths]
        weights = self.model.state_dict().values()
        samples = (digest(weight.flatten()[:: weight.numel() // _SAMPLES | 1]) for weight in weights)
        return {
            "model_fingerprint": settings_digest(settings, samples)[:16],
            "dtype": str(self.model.dtype).removeprefix("torch."),
            "int8": int8.is_used(self.model) and not self.bars_int8,
            "store": " + ".join(_describe_store(one) for one in self.members if one.knowledge) or None,
            "decoding": f"{self.beams} beams" if self.beams > 1 else "greedy",
            "max_new_tokens": self.options.get("max_new_tokens"),
        }

    @contextmanager
    def working(self) -> Iterator[None]:
        with ExitStack() as stack, observed(self.model), torch.inference_mode():
            frozen = [member.retriever for member in self.members if member.retriever is not None]
            if self.bars_int8:
                stack.enter_context(int8.barred())
            if self.is_kaug:
                frozen.append(self.model.host.get_encoder("image"))
                stack.enter_context(wrapped(self.processor.image_processor, "preprocess", without_repeats))
            self._encoders = [
                stack.enter_context(wrapped(one, "forward", RememberingEncoder)) for one in frozen
            ]
            yield

    def prepare(
        self, names: Sequence[str], images: Sequence[Any], prompts: Sequence[str] | None
    ) -> dict[str, Any]:
        for encoder in self._encoders:
            encoder.next_batch()
        inputs = (
            dict(prepare(self.processor, images, prompts).to(self.model.device)) if self.needs_photos else {}
        )
        if self.files:
            views = self.model.config.external_views
            inputs["features"] = default_collate([self.files.read(name, views) for name in names])
        return inputs

    def answer(
        self, inputs: dict[str, Any], rows: list[int], condition: str, others: Sequence[Any] = ()
    ) -> list[dict[str, str]]:
        """The prediction for each of `rows`, with KAug's hint. Wrong knowledge is retrieved from `others`."""
        inputs, options = take(inputs, rows), dict(self.options)
        if condition == WRONG and self.is_kaug:
            inputs["retriever_pixel_values"] = self.model.retriever.pixels(others).to(self.model.device)
        elif condition == WRONG:
            views = self.model.read_views(**prepare(self.processor, others).to(self.model.device))
            # What was retrieved: store rows, and CLMIU's concepts.
            inputs["features"] = {
                name: view for name, view in views.items() if name.endswith(("_ids", "nodes"))
            }
        is_greedy_kaug = self.is_kaug and self.beams == 1
        if is_greedy_kaug and not hosts.language_model(self.model.host).config.is_encoder_decoder:
            options |= {
                "custom_generate": decode_live_rows,
                "use_cache": True,
                "cache_implementation": "dynamic",
            }
        hints: list[Any] = []
        with ExitStack() as stack:
            for member in self.members if condition == OFF else ():
                stack.enter_context(member.knowing(None))
            if self.is_kaug:
                stack.enter_context(wrapped(self.model, "retrieve", partial(recording, hints)))
            texts = write_texts(self.model, self.processor, inputs, **options)
        answers = [{"prediction": text} for text, *_ in texts]
        for answer, hint in zip(answers, hints, strict=bool(hints)):
            answer["hint"] = hint.text
        return answers


def _describe_store(model: Any) -> str:
    store, graph = model.knowledge, getattr(model, "graph", None)
    parts = [store.table.select(["text", "type", "aliases"]).to_pydict(), store.keys, *(store.photos or ())]
    parts += [getattr(one, field.name) for one in (store.calibration, graph) if one for field in fields(one)]
    whole = digest(*(digest(part) if torch.is_tensor(part) else json.dumps(part).encode() for part in parts))
    return f"{len(store):,} entries, {store.encoder}, {whole.hex()[:16]}"
