"""Starting the stream from a pretrained ViT, DINOv2 or BERT."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoImageProcessor, AutoModel, AutoModelForMaskedLM

from kaug_hf.errors import InputError
from kaug_hf.hub.containment import read_config
from kaug_hf.knowledge.encoders.hf import load_quietly

_OUR_BLOCK = (
    *(f"attention.{name}" for name in ("q_proj", "k_proj", "v_proj", "o_proj", "norm")),
    *(f"feed_forward.{name}" for name in ("up_proj", "down_proj", "norm")),
)
_PROJECTIONS = _OUR_BLOCK[:4]
# For each model type: where its blocks are, and a block's modules in our order.
_BLOCKS = {
    "vit": ("layers", (*_PROJECTIONS, "layernorm_before", "mlp.fc1", "mlp.fc2", "layernorm_after")),
    "dinov2": ("encoder.layer", (*_PROJECTIONS, "norm1", "mlp.fc1", "mlp.fc2", "norm2")),
    "bert": (
        "bert.encoder.layer",
        (
            *(f"attention.self.{name}" for name in ("query", "key", "value")),
            *("attention.output.dense", "attention.output.LayerNorm"),
            *("intermediate.dense", "output.dense", "output.LayerNorm"),
        ),
    ),
}
_WORDS = {
    "decoder.embed_tokens": "bert.embeddings.word_embeddings",
    "decoder.embed_positions": "bert.embeddings.position_embeddings",
    "decoder.embed_types": "bert.embeddings.token_type_embeddings",
    "decoder.embed_norm": "bert.embeddings.LayerNorm",
    "token_head.0": "cls.predictions.transform.dense",
    "token_head.2": "cls.predictions.transform.LayerNorm",
    "lm_head": "cls.predictions.decoder",
}

Weights = dict[str, Tensor]


def pretrained_start(vision: str | None, text: str | None) -> tuple[dict[str, Any], Weights]:
    """The config fields and the weights that these backbones settle.

    The blocks are the vision model's if there is one. BERT gives its words to a stream of its own width.
    """
    settings: dict[str, Any] = {}
    weights: Weights = {}
    if vision:
        model = _load(vision, AutoModel, "vit", "dinov2")
        settings, weights = _blocks(model)
        stock, embeddings = AutoImageProcessor.from_pretrained(vision), model.embeddings
        patches, table = embeddings.patch_embeddings.projection, embeddings.position_embeddings[0]
        side = round((len(table) - 1) ** 0.5)
        settings |= {
            "patch_size": patches.kernel_size[0],
            "position_side": side,
            "image_mean": list(stock.image_mean),
            "image_std": list(stock.image_std),
        }
        weights |= _copies(model, {"decoder.norm": "layernorm"}) | {
            "view_encoder.patches.linear.weight": patches.weight.flatten(1),
            "view_encoder.patches.linear.bias": patches.bias,
            "view_encoder.patches.positions": table[1:].unflatten(0, (side, side)),
            "view_encoder.patches.class_token": embeddings.cls_token[0, 0] + table[0],
        }
    if text:
        model = _load(text, AutoModelForMaskedLM, "bert")
        if not vision:
            settings, weights = _blocks(model)
        if model.config.hidden_size == settings["hidden_size"]:
            settings |= {
                name: getattr(model.config, name) for name in ("max_position_embeddings", "vocab_size")
            }
            weights |= _copies(model, _WORDS)
    return settings, weights


def _load(name: str, auto_class: Any, *types: str) -> Any:
    config = read_config(name, "backbone")
    plain = config.get("hidden_act", "gelu") == "gelu" and not config.get("use_swiglu_ffn")
    if config.get("model_type") not in types or not plain or not config.get("qkv_bias", True):
        raise InputError(f"backbone {name} cannot start the stream; give a plain {' or '.join(types)} model")
    return load_quietly(auto_class, name, "backbone", ("pooler.",), dtype=torch.float32).requires_grad_(False)


def _blocks(model: Any) -> tuple[dict[str, Any], Weights]:
    config = model.config
    weights: Weights = {}
    path, theirs = _BLOCKS[config.model_type]
    for index, block in enumerate(model.get_submodule(path)):
        if config.model_type == "dinov2":  # its layer scales fold into the layers before them
            for linear, scale in (
                (block.attention.o_proj, block.layer_scale1),
                (block.mlp.fc2, block.layer_scale2),
            ):
                linear.weight *= scale.lambda1[:, None]
                linear.bias *= scale.lambda1
        ours = (f"decoder.layers.{index}.{name}" for name in _OUR_BLOCK)
        weights |= _copies(block, dict(zip(ours, theirs, strict=True)))
    settings = {
        "hidden_size": config.hidden_size,
        "intermediate_size": len(weights["decoder.layers.0.feed_forward.up_proj.bias"]),
        "num_attention_heads": config.num_attention_heads,
        "decoder_layers": config.num_hidden_layers,
        "layer_norm_eps": config.layer_norm_eps,
        "norm_first": config.model_type != "bert",
    }
    return settings, weights


def _copies(source: nn.Module, names: Mapping[str, str]) -> Weights:
    return {
        f"{ours}.{name}": weight
        for ours, theirs in names.items()
        for name, weight in source.get_submodule(theirs).state_dict().items()
    }
