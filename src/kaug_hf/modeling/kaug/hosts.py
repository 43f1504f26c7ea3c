"""All that differs between the hosts' models."""

from typing import Any, NamedTuple

import torch
from transformers.modeling_outputs import BaseModelOutputWithPooling

from kaug_hf.errors import InputError


class Parts(NamedTuple):
    """The names of a host's modules."""

    language: str
    connector: str  # the last step from the vision tower to the language model


HOST_TYPES = {
    "idefics3": Parts("model.text_model", "model.connector"),
    "instructblip": Parts("language_model", "language_projection"),
    "llava": Parts("model.language_model", "model.multi_modal_projector"),
    "smolvlm": Parts("model.text_model", "model.connector"),
}
_IMAGE_INPUTS = (
    "pixel_values",
    "pixel_attention_mask",
    "image_sizes",
    "qformer_input_ids",
    "qformer_attention_mask",
)


def check_host(model_type: str | None, name: Any) -> None:
    if model_type not in HOST_TYPES:
        raise InputError(
            f"{name} is a {model_type} model, which KAug cannot wrap; "
            "use a LLaVA, InstructBLIP or SmolVLM/Idefics3 model, or a kaug_hf checkpoint"
        )


def language_model(host: Any) -> Any:
    """The module that turns `inputs_embeds` into logits."""
    return host.language_model if host.config.model_type == "instructblip" else host


def parts(host: Any) -> Parts:
    return HOST_TYPES[host.config.model_type]


def first_copies(rows: torch.Tensor) -> torch.Tensor:
    """True for each row that differs from the one before it."""
    return torch.tensor([i == 0 or not torch.equal(rows[i], rows[i - 1]) for i in range(len(rows))])


def image_features(host: Any, inputs: dict[str, Any]) -> list[torch.Tensor]:
    """Take the images from `inputs` and encode them. Several questions about one image encode it once."""
    images = {name: inputs.pop(name) for name in _IMAGE_INPUTS if name in inputs}
    images["pixel_values"] = images["pixel_values"].to(host.dtype)
    if "qformer_input_ids" in images:  # it reads the question too, though never the hint
        return list(host.get_image_features(**images, return_dict=True).pooler_output)
    first = first_copies(images["pixel_values"])
    distinct = {name: value[first] for name, value in images.items() if value is not None}
    features = host.get_image_features(**distinct, return_dict=True).pooler_output
    return [features[i] for i in first.cumsum(0) - 1]


def share_repeated_images(host: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    """The same inputs for the host's own `generate`, with repeated images already encoded."""
    pixels = inputs.get("pixel_values")
    if pixels is not None and "qformer_input_ids" not in inputs and not first_copies(pixels).all():
        features = BaseModelOutputWithPooling(pooler_output=image_features(host, inputs))
        inputs["mm_encoder_outputs"] = {"image": features}
    return inputs


def embed(host: Any, input_ids: torch.Tensor, inputs: dict[str, Any], encoded: Any = None) -> torch.Tensor:
    """The prompt's embeddings with the images in place: those `encoded` already, or those of `inputs`."""
    embeds = host.get_input_embeddings()(input_ids)
    if encoded is None and inputs.get("pixel_values") is None:
        return embeds
    features = torch.cat(list(image_features(host, inputs) if encoded is None else encoded)).to(embeds)
    for name in _IMAGE_INPUTS:
        inputs.pop(name, None)
    places = (input_ids == host.config.image_token_id).to(embeds.device)
    if places.sum() != len(features):
        raise InputError(
            f"the prompt has {int(places.sum())} image tokens for {len(features)} image features; "
            "use this model's processor, without truncation"
        )
    return embeds.masked_scatter(places[..., None], features)
