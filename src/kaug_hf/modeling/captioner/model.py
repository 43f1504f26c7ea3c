"""What every captioner does with its images and captions. A subclass supplies `forward` and `remember`."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Cache
from transformers import initialization as init
from transformers.utils import ModelOutput

from kaug_hf.errors import InputError
from kaug_hf.hub.files import fetch
from kaug_hf.knowledge.calibration import Calibration
from kaug_hf.knowledge.encoders import DEFAULT_ENCODER
from kaug_hf.knowledge.retriever import Retriever
from kaug_hf.knowledge.store import KnowledgeStore
from kaug_hf.modeling.base import KnowledgeModel
from kaug_hf.modeling.captioner.config import CaptionerConfig
from kaug_hf.modeling.captioner.decoding import SharedMemoryDecoding
from kaug_hf.modeling.captioner.detector import Detector
from kaug_hf.modeling.captioner.features import Features, complete, detected_view, retrieved_ids, visual_views
from kaug_hf.modeling.captioner.word_prior import WordPrior
from kaug_hf.modeling.layers.attention import MemoryAttention
from kaug_hf.modeling.layers.positions import IGNORE, teacher_inputs
from kaug_hf.modeling.layers.projection import Standardize

# Tied embeddings start small, for the output layer's sake, and are scaled up on the way in.
_TIED_STD = 0.03
_WORD_PRIOR_FILE = "word_prior_tokenizer.json"


@dataclass
class CaptionerOutput(ModelOutput):
    """`cross_attentions` holds, for each decoder layer, the views' weights: (rows, heads, words, views)."""

    loss: Tensor | None = None
    logits: Tensor | None = None
    cache: Cache | None = None
    caption_loss: Tensor | None = None
    decoder_hidden_states: tuple[Tensor, ...] | None = None
    decoder_attentions: tuple[Tensor, ...] | None = None
    cross_attentions: tuple[Tensor, ...] | None = None


class CaptionerModel(KnowledgeModel, SharedMemoryDecoding):
    main_input_name = "pixel_values"
    input_modalities = ("image", "text")
    accepts_loss_kwargs = True
    _supports_sdpa = True
    supports_gradient_checkpointing = True
    _tied_weights_keys = {"lm_head.weight": "decoder.embed_tokens.weight"}

    decoder: Any  # with `embed_tokens`

    def __init__(
        self, config: CaptionerConfig, retriever: Retriever | None = None, detector: Detector | None = None
    ) -> None:
        super().__init__(config, retriever)
        if detector is None and config.detector_config is not None:
            detector = Detector.from_config(config.detector_config)
        self.detector = detector
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self.word_prior: WordPrior | None = None
        self._calibrations: list[Calibration | None] = []  # its first store's, once it has had one

    @classmethod
    def from_encoder(
        cls,
        encoder: str | Path = DEFAULT_ENCODER,
        retrieval: Mapping[str, Any] | None = None,
        detector: str | None = None,
        **settings: Any,
    ) -> Self:
        """An untrained captioner on a pretrained retriever. `settings` are the config's fields."""
        retriever = Retriever.from_encoder(encoder, **{"mode": "one_pass", **(retrieval or {})})
        frozen = None
        if detector:
            frozen, settings["detector_pixels"] = Detector.load(detector)
            settings["detector_config"] = copy.deepcopy(frozen.model.config)
        return cls(cls.config_class(retriever_config=retriever.config, **settings), retriever, frozen)

    def remember(self, views: Features) -> Any:
        """What `generate` keeps of the images, as `encoder_outputs`."""
        raise NotImplementedError

    def set_knowledge(self, store: KnowledgeStore | str | Path | None) -> None:
        """The model learnt to read embeddings centred as its first store's, so later stores follow."""
        super().set_knowledge(store)
        if self.knowledge is not None:
            self._calibrations = self._calibrations or [self.knowledge.calibration]
            self.knowledge = self.knowledge.centred_like(self._calibrations[0])

    def set_tokenizer(self, tokenizer: Any) -> None:
        """Let `generate` read the retrieved texts' words, for `config.word_prior_weight`."""
        if len(tokenizer) != self.config.vocab_size:
            raise InputError(
                f"the tokenizer has {len(tokenizer)} tokens, not {self.config.vocab_size}; use the model's"
            )
        self.word_prior = WordPrior(tokenizer.backend_tokenizer.to_str())
        self.config.has_word_prior = True

    def save_extras(self, folder: Path) -> None:
        super().save_extras(folder)
        self.config.has_word_prior = self.word_prior is not None
        if self.word_prior is not None:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _WORD_PRIOR_FILE).write_text(self.word_prior.tokenizer_json, encoding="utf-8")

    def load_extras(self, source: str | Path, options: dict[str, Any]) -> None:
        super().load_extras(source, options)
        if self.detector is not None:
            self.detector.requires_grad_(False)
        if self.config.has_word_prior:
            self.word_prior = WordPrior(
                fetch(source, _WORD_PRIOR_FILE, "model", **options).read_text(encoding="utf-8")
            )

    def get_input_embeddings(self) -> nn.Embedding:
        return self.decoder.embed_tokens

    def set_input_embeddings(self, embeddings: nn.Embedding) -> None:
        self.decoder.embed_tokens = embeddings

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear):
            init.xavier_uniform_(module.weight)
            if module.bias is not None:
                init.zeros_(module.bias)
        elif isinstance(module, nn.Embedding):
            init.normal_(module.weight, std=_TIED_STD if self.config.tie_word_embeddings else 1.0)
        elif isinstance(module, MemoryAttention):
            init.normal_(module.slot_keys, std=module.heads / self.config.hidden_size)
            init.normal_(module.slot_values, std=1 / max(self.config.memory_slots, 1))
        elif isinstance(module, Standardize):
            init.zeros_(module.mean)
            init.ones_(module.std)
        else:
            super()._init_weights(module)

    def read_views(
        self,
        pixel_values: Tensor | None = None,
        features: Mapping[str, Tensor] | None = None,
        image_ids: Sequence[str] | None = None,
        detector_pixel_values: Tensor | None = None,
        **more: Tensor | None,
    ) -> Features:
        """Every view with its mask. `features` add to, or replace, what the retriever makes of the pixels."""
        if pixel_values is None and features is None:
            raise InputError("there is nothing to caption; pass `pixel_values` or `features`")
        found = (
            {} if pixel_values is None else self.frozen_views(pixel_values, detector_pixel_values, image_ids)
        )
        found |= {name: tensor for name, tensor in more.items() if tensor is not None}
        return self.complete_views({**found, **(features or {})}, image_ids)

    def frozen_views(
        self, pixel_values: Tensor, detector_pixel_values: Tensor | None, image_ids: Sequence[str] | None
    ) -> Features:
        """What the retriever, the detector and the store make of the pixels."""
        if self.retriever is None:
            raise InputError(
                f"this model has no retriever; pass `features` with {', '.join(self.config.views)}"
            )
        found = visual_views(self.config, self.retriever, pixel_values)
        found |= detected_view(self.config, self.detector, detector_pixel_values)
        if self.knowledge is not None:
            if self.training and image_ids is None and self.knowledge.source_images:
                raise InputError("training images could retrieve their own captions; pass their `image_ids`")
            found |= retrieved_ids(self.config, self.knowledge, found["regions"], image_ids)
        return found

    def complete_views(self, features: Features, image_ids: Sequence[str] | None) -> Features:
        return complete(self.config, self.knowledge, features, self.decoder.embed_tokens.weight)

    def _check_rows(self, rows: int, images: int) -> None:
        if rows % images:
            raise InputError(f"{rows} rows of text do not divide among {images} images")

    def _drop_words(self, input_ids: Tensor, positions: Tensor, blank: int) -> Tensor:
        if not (self.training and self.config.word_dropout):
            return input_ids
        dropped = torch.rand(input_ids.shape, device=input_ids.device) < self.config.word_dropout
        return input_ids.masked_fill(dropped & (positions > 0), blank)

    def _caption_loss(
        self, logits: Tensor, labels: Tensor, weights: Tensor | None, regularize: bool
    ) -> Tensor:
        smoothing = self.config.label_smoothing * regularize
        losses = F.cross_entropy(
            logits.flatten(0, 1).float(), labels.flatten(), reduction="none", label_smoothing=smoothing
        )
        return (losses if weights is None else losses * weights.flatten()).sum() / (labels != IGNORE).sum()

    def _share(self, loss: Tensor, labels: Tensor, all_labels: Tensor | int | None) -> Tensor:
        """This batch's share of an accumulated or distributed one."""
        return loss if all_labels is None else loss * (labels != IGNORE).sum() / all_labels

    def _decoder_inputs(
        self, input_ids: Tensor | None, mask: Tensor | None, labels: Tensor | None, cache: Cache | None
    ) -> tuple[Tensor, Tensor]:
        """The ids, and each one's position in its caption."""
        config = self.config
        if input_ids is None:
            if labels is None:
                raise InputError(
                    "the decoder has no text; pass `decoder_input_ids` or `labels`, or call `generate`"
                )
            input_ids, positions = teacher_inputs(
                labels, config.bos_token_id, config.eos_token_id, config.pad_token_id
            )
        elif mask is not None:
            positions = (mask.long().cumsum(1) - 1).clamp(min=0)[:, -input_ids.shape[1] :]
        else:
            past = 0 if cache is None else cache.get_seq_length()
            positions = past + torch.arange(input_ids.shape[1], device=input_ids.device)[None]
        return input_ids, positions

    def word_bias(self, views: Features) -> Tensor | None:
        """The word prior's nudge for each image: (images, vocabulary)."""
        ids, weight = views.get("text_whole_ids"), self.config.word_prior_weight
        if not (weight and ids is not None and self.word_prior and self.knowledge):
            return None
        return weight * self.word_prior.log_ratios(self.knowledge, ids[:, 0]).to(self.device)

    @torch.no_grad()
    def fit_features(self, features: Mapping[str, Tensor]) -> None:
        """Measure the statistics of `standardize_features` on a sample of the training images."""
        views = self.read_views(features=features)
        for path, module in self.named_modules():
            if isinstance(module, Standardize) and (name := path.split(".")[-2]) in views:
                module.fit(views[name][views[f"{name}_mask"]])
