"""Dual encoders from open_clip, named `hf-hub:ID`, `local-dir:FOLDER` or `open_clip:ARCHITECTURE/TAG`."""

import copy
import dataclasses
from typing import Any, Self

import torch
from PIL import Image

from kaug_hf.errors import InputError, first_line, require
from kaug_hf.knowledge.encoders.base import TextTower, TowerOutput, VisionTower


def _open_clip() -> Any:
    return require("open_clip", "open-clip")


def _split(name: str) -> tuple[str, str | None]:
    if not name.startswith("open_clip:"):
        return name, None
    architecture, _, tag = name.removeprefix("open_clip:").partition("/")
    if not tag:
        raise InputError(f"encoder {name} names no weights; write it like open_clip:ViT-B-32/openai")
    return architecture, tag


def _create(name: str) -> Any:
    try:
        return _open_clip().create_model(*_split(name), require_pretrained=True).eval()
    except (RuntimeError, FileNotFoundError) as error:
        raise InputError(f"cannot load encoder {name}: {first_line(error)[:200]}") from error


class OpenClipVision(VisionTower):
    def __init__(self, settings: dict[str, Any], model: Any = None) -> None:
        super().__init__()
        self.settings = settings
        self.embed_dim = settings["embed_dim"]
        self.patch_dim = settings["patch_dim"]
        vision = {**copy.deepcopy(settings["vision_cfg"]), "timm_model_pretrained": False}
        self.model = model or _open_clip().model._build_vision_tower(
            self.embed_dim, vision, settings["quick_gelu"]
        )
        trunk = getattr(self.model, "trunk", None)
        self.has_pooling_head = getattr(trunk, "global_pool", None) == "map" and not getattr(
            trunk, "num_prefix_tokens", 1
        )

    @classmethod
    def load(cls, name: str, dtype: torch.dtype) -> tuple[Self, dict[str, Any]]:
        visual = _create(name).visual
        config = _open_clip().get_model_config(_split(name)[0])
        stock = dataclasses.replace(_open_clip().transform.PreprocessCfg(), **visual.preprocess_cfg)
        if stock.resize_mode == "longest":
            raise InputError(f"encoder {name} pads its images, which is not supported; choose another")
        pixels = {
            "size": stock.input_size[-1],
            "mean": list(stock.mean),
            "std": list(stock.std),
            "resample": int(Image.Resampling[stock.interpolation.upper()]),
            "squash": stock.resize_mode == "squash",
        }
        settings = {
            "embed_dim": config["embed_dim"],
            "vision_cfg": config["vision_cfg"],
            "quick_gelu": config.get("quick_gelu", False),
            "patch_dim": 0,
        }
        tower = cls(settings, visual)
        with torch.no_grad():
            # No config field gives this width for every kind of tower.
            tower.patch_dim = settings["patch_dim"] = tower(torch.zeros(1, *stock.input_size)).patches.shape[
                -1
            ]
        return tower.to(dtype), pixels

    def forward(self, pixels: torch.Tensor) -> TowerOutput:
        if self.has_pooling_head:
            patches = self.model.trunk.forward_features(pixels)
            return TowerOutput(self.model.head(self.model.trunk.forward_head(patches)), patches)
        output = self.model.forward_intermediates(pixels, indices=1)
        return TowerOutput(output["image_features"], output["image_intermediates"][0].flatten(2).mT)

    def pool(self, patches: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        trunk = self.model.trunk
        pooled = torch.stack([trunk.attn_pool(patches, attn_mask=row[None]) for row in bias], dim=1)
        return self.model.head(trunk.head(trunk.fc_norm(pooled)))

    def salience(self, patches: torch.Tensor) -> torch.Tensor:
        head = self.model.trunk.attn_pool
        query = head.q(head.latent).flatten()
        return patches @ (query @ head.kv.weight[: len(query)]) * head.scale / head.num_heads


class OpenClipText(TextTower):
    def __init__(self, name: str, dtype: torch.dtype) -> None:
        super().__init__()
        self.model = _create(name).to(dtype)
        self.tokenizer = _open_clip().get_tokenizer(_split(name)[0])

    def count_truncated(self, texts: list[str]) -> int:
        # A text was cut if one more position is filled by something other than padding.
        length = self.tokenizer.context_length + 1
        last = self.tokenizer(["", *texts], context_length=length)[:, -1]
        return int((last[1:] != last[0]).sum())

    def forward(self, texts: list[str]) -> torch.Tensor:
        return self.model.encode_text(self.tokenizer(texts).to(next(self.parameters()).device))
