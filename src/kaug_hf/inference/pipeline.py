"""`pipeline("image-to-text")`, which transformers 5 removed."""

from collections.abc import Sized
from pathlib import Path
from typing import Any

import transformers.pipelines
from PIL.Image import Image
from torch.utils.data import get_worker_info
from transformers import AutoModelForImageTextToText
from transformers.pipelines import PIPELINE_REGISTRY
from transformers.pipelines.base import Pipeline

from kaug_hf import int8
from kaug_hf.errors import InputError
from kaug_hf.hub.push import Pushable
from kaug_hf.inference.generation import BATCH_SIZE, prepare, write_texts
from kaug_hf.modeling.base import KnowledgeModel
from kaug_hf.modeling.captioner.ensemble import CaptionerEnsemble

TASK = "image-to-text"
# The same pipeline under a name that needs no patch.
OWN_TASK = "kaug-caption"
_STOCK_TASK = "image-text-to-text"
# `generate` options that refuse a batch.
_ONE_AT_A_TIME = {"streamer", "assistant_model", "prompt_lookup_num_tokens"}


class CaptionPipeline(Pushable, Pipeline):
    """An image gives `[{"generated_text": ...}]`, and a list of images a list of those.

    It takes `prompt`, `max_new_tokens`, `generate_kwargs`, and any `generate` option by name.
    """

    _load_processor = True
    _load_image_processor = False
    _load_feature_extractor = False
    _load_video_processor = False
    _load_tokenizer = False
    _pipeline_calls_generate = True
    _default_generation_config = None

    def __new__(cls, model: Any = None, *args: Any, **kwargs: Any) -> Any:
        base = model.get_base_model() if hasattr(model, "get_base_model") else model
        if model is None or isinstance(base, KnowledgeModel | CaptionerEnsemble):
            return super().__new__(cls)
        # Other people's models get what they got before our import.
        from transformers import ImageTextToTextPipeline

        return ImageTextToTextPipeline(model, *args, **{**kwargs, "task": _STOCK_TASK})

    def __call__(self, inputs: Any = None, *, images: Any = None, **kwargs: Any) -> Any:
        inputs = images if inputs is None else inputs
        if inputs is None:
            raise InputError("the pipeline got no image; pass a path, URL or PIL image, or a list of them")
        options = self._forward_params | kwargs | (kwargs.get("generate_kwargs") or {})
        # A generator may be live, and a batch would hold its first answers back.
        if isinstance(inputs, Sized) and not (self._batch_size or options.keys() & _ONE_AT_A_TIME):
            kwargs.setdefault("batch_size", BATCH_SIZE)
        if isinstance(inputs, list | tuple):
            return super().__call__(list(inputs), is_listed=True, **kwargs) if inputs else []
        return super().__call__(inputs, **kwargs)

    def _sanitize_parameters(
        self, prompt: str | None = None, generate_kwargs: dict[str, Any] | None = None, **options: Any
    ) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        if not isinstance(prompt, str | None):
            raise InputError("the pipeline takes one prompt for all images; call it once per prompt")
        options.pop("timeout", None)  # downloads have a fixed one
        reading = {"is_listed": True} if options.pop("is_listed", False) else {}
        return reading, {**({"prompt": prompt} if prompt else {}), **(generate_kwargs or {}), **options}, {}

    def preprocess(self, image: Any, is_listed: bool = False) -> dict[str, Any]:
        # The processor sees the whole batch, opens its files side by side, and pads as the model needs.
        # A generator's photo cannot wait, since the next one may overwrite it.
        can_wait = is_listed and isinstance(image, str | Path | Image) and get_worker_info() is None
        return {"image": image if can_wait else self.processor.open_image(image)}

    def _forward(self, batch: dict[str, Any], prompt: str | None = None, **options: Any) -> dict[str, Any]:
        is_batch = isinstance(batch["image"], list)
        images = batch["image"] if is_batch else [batch["image"]]
        inputs = prepare(self.processor, images, [prompt] * len(images) if prompt else None)
        options = self._prepare_generate_kwargs(options)
        if options.get("stop_strings"):
            options.setdefault("tokenizer", self.processor.tokenizer)
        texts = write_texts(self.model, self.processor, inputs, **options)
        return {"texts": texts if is_batch else texts[0]}

    def postprocess(self, output: dict[str, Any]) -> list[dict[str, str]]:
        return [{"generated_text": text} for text in output["texts"]]

    def save_pretrained(self, save_directory: str | Path, **kwargs: Any) -> None:
        self.model.save_pretrained(save_directory, **kwargs)
        self.processor.save_pretrained(save_directory)


class _PipelineModel(AutoModelForImageTextToText):
    """Given no dtype, a pipeline's towers are as fast as the command's."""

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        model = AutoModelForImageTextToText.from_pretrained(*args, **kwargs)
        is_free = isinstance(model, KnowledgeModel) and kwargs.get("dtype") == "auto"
        return int8.allowed(model) if is_free else model


def register_pipeline() -> None:
    default = PIPELINE_REGISTRY.supported_tasks[_STOCK_TASK]["default"]
    for task in (TASK, OWN_TASK):
        PIPELINE_REGISTRY.register_pipeline(
            task, CaptionPipeline, pt_model=_PipelineModel, default=default, type="multimodal"
        )
    # transformers renames the task before it looks in the registry.
    if rename := getattr(transformers.pipelines, "_resolve_deprecated_task", None):
        transformers.pipelines._resolve_deprecated_task = lambda task: task if task == TASK else rename(task)
