"""The settings that every captioner has."""

from dataclasses import field
from typing import Any, Self

from transformers import AutoConfig
from transformers.configuration_utils import SubConfigSpec

from kaug_hf.errors import InputError
from kaug_hf.knowledge.regions import REGION_SETS
from kaug_hf.knowledge.retriever import RetrieverConfig
from kaug_hf.modeling.base import KnowledgeConfig
from kaug_hf.modeling.captioner.detector import BOX_VALUES
from kaug_hf.modeling.layers.projection import Projection
from kaug_hf.modeling.layers.sublayers import LayerSpec

TEXT_PREFIX = "text_"
IMAGE_VIEW = "image"
OBJECTS_VIEW = "objects"
VISUAL_VIEWS = ("grid", "regions", IMAGE_VIEW)


def is_retrieved(view: str) -> bool:
    return view.startswith(TEXT_PREFIX)


class CaptionerConfig(KnowledgeConfig):
    """The defaults suit some thousands of photos and a CPU.

    Args:
        views: The model's inputs by name. The retriever supplies `grid` (its patches, pooled to `side` ×
            `side`), `regions` (its region vectors), `image` (the first of those), and `text_whole`,
            `text_five` and `text_nine` (the `k` best entries for each crop). Any other view comes from
            `features` and states its vectors' `size`.
        detector_config: A detector, which supplies `objects` (its `count` surest).
        detector_pixels: The arguments of its `RegionPixels`.
        vocab_size: For a new model, the most tokens that training may put in its tokenizer.
        position_table_size: The rows of a stored table of word positions, as in the authors' checkpoints.
            0 computes sinusoids.
        norm_first: Normalise before each sublayer. The papers normalise after.
        standardize_features: Scale each input channel by statistics that `fit_features` measures.
        embedding_dropout: On the decoder's input.
        word_dropout: The share of input words that training replaces by the unknown token.
        position_scale: A factor on the sinusoids.
        word_prior_weight: How far `generate` leans towards the words of the `text_whole` entries.
        has_word_prior: Whether the model holds the tokenizer that this needs. `set_tokenizer` sets it.
    """

    sub_configs_defaults = {
        **KnowledgeConfig.sub_configs_defaults,
        "detector_config": SubConfigSpec(config_class=AutoConfig, model_type="detr", optional=True),
    }
    attribute_map = {"num_hidden_layers": "decoder_layers"}

    views: dict[str, dict[str, int]] = field(
        default_factory=lambda: {
            "grid": {"side": 7},
            "regions": {},
            "text_whole": {"k": 16},
            "text_five": {"k": 3},
        }
    )
    detector_config: Any = None
    detector_pixels: dict[str, Any] | None = None
    vocab_size: int = 4096
    hidden_size: int = 256
    intermediate_size: int = 1024
    num_attention_heads: int = 8
    encoder_layers: int = 1
    decoder_layers: int = 2
    memory_slots: int = 8
    position_table_size: int = 0
    norm_first: bool = True
    tie_word_embeddings: bool = True
    standardize_features: bool = True
    dropout: float = 0.15
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    embedding_dropout: float = 0.1
    word_dropout: float = 0.1
    label_smoothing: float = 0.1
    position_scale: float = 0.4
    word_prior_weight: float = 0.4
    has_word_prior: bool = False
    unk_token_id: int = 0
    pad_token_id: int = 1
    bos_token_id: int = 2
    eos_token_id: int = 3
    is_encoder_decoder: bool = True

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        for name in ("hidden_size", "num_attention_heads", "encoder_layers", "decoder_layers", "vocab_size"):
            if not isinstance(getattr(self, name), int) or getattr(self, name) < 1:
                raise InputError(f"{name} is {getattr(self, name)!r}; give a whole number, at least 1")
        if self.hidden_size % self.num_attention_heads or self.hidden_size % 2:
            raise InputError(
                f"hidden_size {self.hidden_size} must be even and divisible by num_attention_heads"
            )
        for name, value in vars(self).items():
            if name.endswith(("dropout", "smoothing", "noise")) and not 0 <= value < 1:
                raise InputError(f"{name} is {value}; give a probability, at least 0 and below 1")
        if not self.views or not isinstance(self.views, dict):
            raise InputError('a captioner needs views, such as {"grid": {"side": 7}}')
        for name, view in self.views.items():
            self._check_view(name, view)

    def check_choice(self, name: str, *choices: str) -> None:
        if getattr(self, name) not in choices:
            raise InputError(f"{name} is {getattr(self, name)!r}; choose from {', '.join(choices)}")

    def _check_view(self, name: str, view: dict[str, int]) -> None:
        option = "k" if is_retrieved(name) else {"grid": "side", OBJECTS_VIEW: "count"}.get(name, "size")
        for key, value in view.items():
            if key not in (option, "size") or not isinstance(value, int) or value < 1:
                raise InputError(f"view {name} has {key}={value!r}; it takes a whole number as {option}")
        if "size" not in view and not self.is_supplied(name):
            raise InputError(
                f"the retriever cannot supply view {name}; state its size and pass it in `features`"
            )
        if is_retrieved(name) and self.is_supplied(name) and self.retriever_config and "k" not in view:
            raise InputError(f'view {name} needs k, the entries to retrieve for each crop, as in {{"k": 8}}')

    def is_supplied(self, view: str) -> bool:
        """Whether a retriever or the detector can make this view from pixels."""
        if view == OBJECTS_VIEW:
            return self.detector_config is not None
        region_sets = self.retriever_config.regions if self.retriever_config else REGION_SETS
        return view in VISUAL_VIEWS or (is_retrieved(view) and view.removeprefix(TEXT_PREFIX) in region_sets)

    @property
    def external_views(self) -> dict[str, dict[str, int]]:
        """The views that must come in `features`."""
        return {
            name: view
            for name, view in self.views.items()
            if not (self.retriever_config and self.is_supplied(name))
        }

    @property
    def view_sizes(self) -> dict[str, int]:
        """Each view's vector size. Sorted, because saving as JSON sorts."""
        retriever = self.retriever_config or RetrieverConfig()
        supplied = {"grid": retriever.patch_dim}
        if self.detector_config is not None:
            supplied[OBJECTS_VIEW] = self.detector_config.d_model + BOX_VALUES
        return {
            name: view.get("size", supplied.get(name, retriever.embed_dim))
            for name, view in sorted(self.views.items())
        }

    @property
    def reads_object_classes(self) -> bool:
        return False

    @property
    def processor_settings(self) -> dict[str, Any]:
        """The arguments of the processor, besides its tokenizer."""
        pixels = self.retriever_config and self.retriever_config.pixel_settings
        return {"pixel_settings": pixels, "detector_pixels": self.detector_pixels}

    @property
    def layer_spec(self) -> LayerSpec:
        return LayerSpec(
            self.hidden_size,
            self.num_attention_heads,
            self.intermediate_size,
            self.dropout,
            self.attention_dropout,
            self.activation_dropout,
            self.norm_first,
        )

    def projection(self, size: int) -> Projection:
        """A new layer that takes a view's vectors into the model."""
        return Projection(size, self.hidden_size, self.channel_dropout, self.standardize_features)

    def get_text_config(self, decoder: bool | None = None, encoder: bool | None = None) -> Self:
        # The stock method would make a deep copy for every batch that is generated.
        return self
