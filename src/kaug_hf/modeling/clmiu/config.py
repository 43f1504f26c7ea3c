"""CLMIU's settings."""

from dataclasses import field
from typing import Any

from kaug_hf.errors import InputError
from kaug_hf.modeling.captioner.config import OBJECTS_VIEW, CaptionerConfig, is_retrieved

PATCHES_VIEW = "patches"
PRETRAINING_LOSSES = ("masked_token", "matching", "alignment", "reconstruction")


class CLMIUConfig(CaptionerConfig):
    """`CaptionerConfig`, and what is CLMIU's own. The preset `clmiu-e` has the paper's values.

    The stream has `decoder_layers` layers. Lists of layers count from 1, and -1 is the last.

    Args:
        views: Those of any captioner, and `patches`: the photo's own pixels.
        image_size: For `patches`, the photo's shorter edge. The longer stays within `max_image_size`.
        position_side: The side of the table of patch positions, which is interpolated to each photo.
        tag_tokens: The room for the detected objects' names, which OSCAR reads as text.
        graph_layers: Where the graph enters. With none, the model has no graph.
        graph_injection: `attention`, or `addition` to each written token that names a concept.
        graph_size: That of the TransE vectors.
        graph_encoder_layers: The layers of graph attention.
        seeds: The concepts that a photo retrieves. Each brings `neighbours` more.
        pretraining: Train with `pretraining_losses`, not to write captions.
        keep_matching: Go on training the matching head while learning to caption.
        image_sees_text: In pre-training and matching. Without it, a photo's captions share its pass.
        caption_masking: `every` predicts each position in one pass; `sampled`, up to three, as OSCAR does.
        reconstruction_layers: Those whose mean GMML decodes.
        has_graph: Whether the checkpoint holds a graph. `set_graph` keeps it true.
        mask_token_id: A learnt tokenizer never writes its unknown token, so that serves.
    """

    model_type = "clmiu"

    views: dict[str, dict[str, int]] = field(default_factory=lambda: {"grid": {"side": 7}, "image": {}})
    decoder_layers: int = 3
    num_attention_heads: int = 4
    layer_norm_eps: float = 1e-5
    max_position_embeddings: int = 512
    dropout: float = 0.1
    channel_dropout: float = 0.1
    patch_size: int = 16
    image_size: int = 224
    max_image_size: int = 320
    image_mean: list[float] = field(default_factory=lambda: [0.5] * 3)
    image_std: list[float] = field(default_factory=lambda: [0.5] * 3)
    position_side: int = 14
    tag_tokens: int = 0
    graph_layers: list[int] = field(default_factory=lambda: [-1])
    graph_injection: str = "attention"
    graph_size: int = 128
    graph_encoder_layers: int = 2
    seeds: int = 10
    neighbours: int = 5
    pretraining: bool = False
    pretraining_losses: list[str] = field(default_factory=lambda: list(PRETRAINING_LOSSES))
    keep_matching: bool = True
    image_sees_text: bool = False
    caption_masking: str = "every"
    reconstruction_layers: list[int] = field(default_factory=lambda: [-2])
    has_graph: bool = False
    mask_token_id: int = 0

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        self.check_choice("graph_injection", "attention", "addition")
        self.check_choice("caption_masking", "every", "sampled")
        if "masked_token" not in self.pretraining_losses or set(self.pretraining_losses) - {
            *PRETRAINING_LOSSES
        }:
            raise InputError(
                f"pretraining_losses is {self.pretraining_losses}; "
                f"list masked_token and any of {', '.join(PRETRAINING_LOSSES[1:])}"
            )
        self.indices("graph_layers")
        if "reconstruction" in self.losses and not (
            self.indices("reconstruction_layers") and self.main_view in (PATCHES_VIEW, "grid")
        ):
            raise InputError(
                "reconstruction needs reconstruction_layers and the view patches or grid; add them"
            )
        if "alignment" in self.losses and not ("matching" in self.losses and self.main_view):
            raise InputError("alignment needs matching, and the view patches, grid or objects; add them")
        if min(self.seeds, self.graph_size, self.patch_size) < 1 or min(self.neighbours, self.tag_tokens) < 0:
            raise InputError("give seeds, graph_size and patch_size ≥ 1, and neighbours and tag_tokens ≥ 0")
        if not self.patch_size <= self.image_size <= self.max_image_size:
            raise InputError("the sizes are out of order; give patch_size ≤ image_size ≤ max_image_size")
        if self.graph_layers and any(map(is_retrieved, self.views)):
            raise InputError(
                "the store holds either concepts or captions; drop the text views, or set graph_layers to []"
            )

    def indices(self, name: str) -> list[int]:
        """A list of layers, counted from 0."""
        layers, depth = getattr(self, name), self.decoder_layers
        if not isinstance(layers, list) or not all(type(n) is int and 0 < abs(n) <= depth for n in layers):
            raise InputError(f"{name} is {layers}; list layers from 1 to {depth}, or -1 for the last")
        return sorted({layer - 1 if layer > 0 else depth + layer for layer in layers})

    @property
    def losses(self) -> list[str]:
        """Those of the stage that the model is in."""
        return (
            self.pretraining_losses if self.pretraining else ["caption", *["matching"] * self.keep_matching]
        )

    @property
    def main_view(self) -> str | None:
        """The view that words are aligned with."""
        return next((name for name in (PATCHES_VIEW, "grid", OBJECTS_VIEW) if name in self.views), None)

    def is_supplied(self, view: str) -> bool:
        return view == PATCHES_VIEW or super().is_supplied(view)

    @property
    def view_sizes(self) -> dict[str, int]:
        sizes = super().view_sizes
        return sizes | {PATCHES_VIEW: 3 * self.patch_size**2} if PATCHES_VIEW in sizes else sizes

    @property
    def reads_object_classes(self) -> bool:
        return self.tag_tokens > 0

    @property
    def processor_settings(self) -> dict[str, Any]:
        patches = {
            "patch_size": self.patch_size,
            "short_side": self.image_size,
            "long_side": self.max_image_size,
            "mean": self.image_mean,
            "std": self.image_std,
        }
        return super().processor_settings | {"patch_pixels": patches if PATCHES_VIEW in self.views else None}
