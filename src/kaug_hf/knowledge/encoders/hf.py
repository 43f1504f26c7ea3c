"""CLIP and SigLIP, from transformers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoImageProcessor, AutoTokenizer

from kaug_hf import int8
from kaug_hf.errors import InputError, first_line
from kaug_hf.knowledge.encoders.base import TextTower, TowerOutput, VisionTower


@contextmanager
def _quiet() -> Iterator[None]:
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)


@_quiet()
def load_quietly(
    model_class: Any, name: str, what: str, optional: tuple[str, ...] = (), **options: Any
) -> Any:
    """Part of a checkpoint. The rest is expected to go unused, so its report is noise."""
    try:
        model, report = model_class.from_pretrained(name, output_loading_info=True, **options)
    except (OSError, SafetensorError) as error:
        reason = first_line(error).rstrip(".")
        raise InputError(f"cannot load {what} {name} ({reason}); copy or download it again") from error
    if missing := [key for key in report["missing_keys"] if not key.startswith(optional)]:
        raise InputError(f"{what} {name} lacks the weight {min(missing)}; use a whole one")
    return model


@_quiet()
def _load_half(class_name: str, name: str, dtype: torch.dtype) -> Any:
    whole = transformers.AutoConfig.from_pretrained(name)
    config = whole.vision_config if "Vision" in class_name else whole.text_config
    if hasattr(whole, "projection_dim"):
        # CLIP's halves often keep a stale default of their own.
        config.projection_dim = whole.projection_dim
    return load_quietly(getattr(transformers, class_name), name, "encoder", config=config, dtype=dtype)


class _Vision(VisionTower):
    model_class: str

    def __init__(self, settings: dict[str, Any], model: Any = None) -> None:
        super().__init__()
        model_class = getattr(transformers, self.model_class)
        self.settings = settings
        self.model = model or model_class._from_config(model_class.config_class(**settings))
        self.patch_dim = self.model.config.hidden_size
        self.embed_dim = settings.get("projection_dim", self.patch_dim)

    @classmethod
    def load(cls, name: str, dtype: torch.dtype) -> tuple[Self, dict[str, Any]]:
        model = _load_half(cls.model_class, name, dtype)
        settings = model.config.to_diff_dict()
        settings.pop("dtype", None)
        stock = AutoImageProcessor.from_pretrained(name)
        pixels = {
            "size": model.config.image_size,
            "mean": list(stock.image_mean),
            "std": list(stock.image_std),
            "resample": int(stock.resample),
            "squash": not stock.do_center_crop,
        }
        return cls(settings, model), pixels


class ClipVision(_Vision):
    model_class = "CLIPVisionModelWithProjection"

    def forward(self, pixels: torch.Tensor) -> TowerOutput:
        output = self.model(pixels)
        return TowerOutput(output.image_embeds, output.last_hidden_state[:, 1:])


def _tokens_first(_: Any, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    """Frozen attention copies its weights for every token, unless its inputs lie tokens-first in memory."""
    probes, patches = (part.transpose(0, 1).contiguous().transpose(0, 1) for part in inputs[:2])
    return probes, patches, patches


class SiglipVision(_Vision):
    model_class = "SiglipVisionModel"
    has_pooling_head = True

    def __init__(self, settings: dict[str, Any], model: Any = None) -> None:
        super().__init__(settings, model)
        self.model.head.attention.register_forward_pre_hook(_tokens_first)

    def forward(self, pixels: torch.Tensor) -> TowerOutput:
        output = self.model(pixels)
        return TowerOutput(output.pooler_output, output.last_hidden_state)

    def pool(self, patches: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        head = self.model.head
        probes = head.probe.expand(len(patches), len(bias), -1)
        pooled = head.attention(probes, patches, patches, attn_mask=bias, need_weights=False)[0]
        return pooled + head.mlp(head.layernorm(pooled))

    def salience(self, patches: torch.Tensor) -> torch.Tensor:
        head, attention = self.model.head, self.model.head.attention
        to_query, to_key, _ = attention.in_proj_weight.chunk(3)
        query = to_query @ head.probe.flatten() + attention.in_proj_bias[: len(to_query)]
        return patches @ (query @ to_key) / (attention.num_heads * attention.head_dim**0.5)


class _Text(TextTower):
    model_class: str
    padding: str
    output: str

    def __init__(self, name: str, dtype: torch.dtype) -> None:
        super().__init__()
        self.model = _load_half(self.model_class, name, dtype)
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.max_length = self.model.config.max_position_embeddings

    def _tokenize(self, texts: list[str], **options: Any) -> Any:
        # Both were trained on lower case, but SigLIP2's tokenizer leaves case alone.
        return self.tokenizer([text.lower() for text in texts], truncation=True, **options)["input_ids"]

    def count_truncated(self, texts: list[str]) -> int:
        rows = self._tokenize(texts, max_length=self.max_length + 1)
        return sum(len(row) > self.max_length for row in rows)

    def forward(self, texts: list[str]) -> torch.Tensor:
        ids = self._tokenize(
            texts, max_length=self.max_length, padding=self.padding, padding_side="right", return_tensors="pt"
        )
        return self.model(ids.to(self.model.device))[self.output]


class ClipText(_Text):
    model_class = "CLIPTextModelWithProjection"
    padding = "longest"
    output = "text_embeds"


class SiglipText(_Text):
    model_class = "SiglipTextModel"
    padding = "max_length"  # it pools the last position, padding included
    output = "pooler_output"

    def __init__(self, name: str, dtype: torch.dtype) -> None:
        super().__init__(name, dtype)
        int8.last_token_only(self.model)
