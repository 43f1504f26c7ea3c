"""The CLMIU captioner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import Cache
from transformers import initialization as init

from kaug_hf.errors import InputError
from kaug_hf.knowledge.graph import ConceptGraph
from kaug_hf.knowledge.retriever import Retriever
from kaug_hf.modeling.captioner.detector import Detector
from kaug_hf.modeling.captioner.features import Features
from kaug_hf.modeling.captioner.model import CaptionerModel, CaptionerOutput
from kaug_hf.modeling.clmiu import inputs, objectives
from kaug_hf.modeling.clmiu.backbones import pretrained_start
from kaug_hf.modeling.clmiu.config import PATCHES_VIEW, CLMIUConfig
from kaug_hf.modeling.clmiu.embeddings import PatchEmbedding, ViewEmbedding
from kaug_hf.modeling.clmiu.graph_encoder import GraphAttention, GraphEncoder
from kaug_hf.modeling.clmiu.pairs import unpack
from kaug_hf.modeling.clmiu.stream import Context, Stream

GRAPH_FOLDER = "graph"
_EMBEDDING_STD = 0.03
_GRAPH_OUTPUTS = ("cross_attention.o_proj.weight", "concept_proj.weight")


@dataclass
class CLMIUOutput(CaptionerOutput):
    """`cross_attentions` holds, for each layer that attends to the graph, (rows, heads, words, nodes).

    The null node is first. `loss` counts a tenth of `alignment_loss`. Pre-training gives no logits.
    """

    masked_token_loss: Tensor | None = None
    matching_loss: Tensor | None = None
    alignment_loss: Tensor | None = None
    reconstruction_loss: Tensor | None = None


class CLMIUModel(CaptionerModel):
    """One transformer reads the image and the text, and attends to a graph that the image alone chose."""

    config_class = CLMIUConfig
    _no_split_modules = ["Stream", "ViewEmbedding", "GraphEncoder", "Retriever", "Detector"]
    # A later stage drops the heads that it does not train.
    _keys_to_ignore_on_load_unexpected = ["matching_head", "reconstruction_head"]
    no_lora = ("reconstruction_head",)

    decoder: Stream

    def __init__(
        self, config: CLMIUConfig, retriever: Retriever | None = None, detector: Detector | None = None
    ) -> None:
        super().__init__(config, retriever, detector)
        size, losses = config.hidden_size, config.losses
        self.view_encoder = ViewEmbedding(config)
        self.graph_encoder = GraphEncoder(config) if config.graph_layers else None
        self.decoder = Stream(config)
        self.token_head = nn.Sequential(
            nn.Linear(size, size), nn.GELU(), nn.LayerNorm(size, config.layer_norm_eps)
        )
        self.lm_head = nn.Linear(size, config.vocab_size)
        self.matching_head = self.reconstruction_head = None
        if "matching" in losses:
            self.matching_head = nn.Sequential(nn.Linear(size, size), nn.Tanh(), nn.Linear(size, 2))
        if "reconstruction" in losses:
            # The last layer is SiT's transposed convolution, whose kernel and stride are one patch.
            hidden = (layer for _ in range(3) for layer in (nn.Linear(size, size), nn.GELU()))
            self.reconstruction_head = nn.Sequential(
                *hidden, nn.Linear(size, config.view_sizes[str(config.main_view)])
            )
        self.graph: ConceptGraph | None = None
        self._token_nodes: Tensor | None = None
        self.post_init()

    @classmethod
    def from_encoder(
        cls, *args: Any, vision_backbone: str | None = None, text_backbone: str | None = None, **settings: Any
    ) -> Self:
        """As for any captioner. The stream starts from the backbones, if any, and takes their sizes."""
        sizes, weights = pretrained_start(vision_backbone, text_backbone)
        model = super().from_encoder(*args, **{**settings, **sizes})
        if weights:  # the graph enters at zero, so that it does not disturb what was pretrained
            ours = model.state_dict().items()
            weights |= {name: torch.zeros_like(one) for name, one in ours if name.endswith(_GRAPH_OUTPUTS)}
        model.load_state_dict(weights, strict=False)
        return model

    def set_graph(self, graph: ConceptGraph | str | Path | None) -> None:
        """The weights learn one graph's vectors, so another needs training. None leaves the null node."""
        if isinstance(graph, str | Path):
            graph = ConceptGraph.from_pretrained(graph)
        if graph is not None and graph.embeddings.shape[1] != self.config.graph_size:
            raise InputError(
                f"the graph's vectors have {graph.embeddings.shape[1]} values; "
                f"build it with size={self.config.graph_size}"
            )
        self.graph, self._token_nodes, self.config.has_graph = graph, None, graph is not None

    def set_tokenizer(self, tokenizer: Any) -> None:
        super().set_tokenizer(tokenizer)
        self._token_nodes = None

    def save_extras(self, folder: Path) -> None:
        super().save_extras(folder)
        if self.graph is not None:
            self.graph.save_pretrained(folder / GRAPH_FOLDER)

    def load_extras(self, source: str | Path, options: dict[str, Any]) -> None:
        super().load_extras(source, options)
        if self.config.has_graph:
            subfolder = Path(options.get("subfolder", ""), GRAPH_FOLDER).as_posix()
            self.set_graph(ConceptGraph.from_pretrained(source, **{**options, "subfolder": subfolder}))

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Embedding):
            init.normal_(module.weight, std=_EMBEDDING_STD)
        elif isinstance(module, PatchEmbedding):
            init.normal_(module.positions, std=_EMBEDDING_STD)
            init.normal_(module.class_token, std=_EMBEDDING_STD)
        elif isinstance(module, GraphAttention):
            init.normal_(
                module.scorer, std=(self.config.num_attention_heads / self.config.hidden_size) ** 0.5
            )
        else:
            super()._init_weights(module)

    def complete_views(self, features: Features, image_ids: Sequence[str] | None) -> Features:
        """Adds `patch_grid`, the `tags`, and the graph's `nodes`. No caption is at hand here."""
        features = features | inputs.patch_inputs(self.config, features)
        views = super().complete_views(features, image_ids)
        images = len(next(iter(views.values())))
        if PATCHES_VIEW in views:
            views["patch_grid"] = features["patch_grid"].to(self.device)
        if self.config.tag_tokens:
            views["tags"] = inputs.tags(self.config, self.word_prior, features).to(self.device)
        if self.graph_encoder is not None:
            if self.training and self.knowledge and self.knowledge.source_images:
                raise InputError(
                    "a photo's own captions could choose its graph; train with a store of concepts"
                )
            nodes = inputs.nodes(self.config, self.graph, self.knowledge, features, image_ids, images)
            views["nodes"] = nodes.to(self.device)
        return views

    def embed_views(self, views: Features, like: Context | None = None) -> Context:
        """The image's tokens, and its graph, which is that of `like` if given."""
        states, mask = self.view_encoder(views)
        if (tags := views.get("tags")) is not None:
            words = self.decoder.embed(tags, torch.arange(tags.shape[1], device=tags.device), kind=1)
            states, mask = (
                torch.cat([states, words], 1),
                torch.cat([mask, tags != self.config.pad_token_id], 1),
            )
        mask = torch.cat([mask[:, :1] | ~mask.any(1, keepdim=True), mask[:, 1:]], 1)  # something to attend to
        if like is not None:
            return Context(mask, states, like.nodes, like.node_ids, like.token_nodes)
        if self.graph_encoder is None:
            return Context(mask, states)
        vectors, edges = inputs.graph_inputs(self.config, self.graph, views["nodes"])
        nodes = self.graph_encoder(vectors.to(states.device, self.dtype), edges)
        if self.config.graph_injection == "addition" and self._token_nodes is None:
            self._token_nodes = inputs.token_nodes(self.config, self.graph, self.word_prior)
        named = None if self._token_nodes is None else self._token_nodes.to(states.device)
        return Context(mask, states, nodes, nn.functional.pad(views["nodes"], (1, 0), value=-1), named)

    def remember(self, views: Features) -> Context:
        return self.decoder.remember(self.embed_views(views))

    def score_tokens(self, states: Tensor) -> Tensor:
        return self.lm_head(self.token_head(states))

    def score_pairs(self, words: Tensor) -> Tensor:
        """The logits of a wrong and of a true pair, from [CLS]."""
        return self.get_submodule("matching_head")(words[:, 0])

    def forward(
        self,
        pixel_values: Tensor | None = None,
        features: Mapping[str, Tensor] | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        label_weights: Tensor | None = None,
        image_ids: Sequence[str] | None = None,
        detector_pixel_values: Tensor | None = None,
        patches: Tensor | None = None,
        patch_grid: Tensor | None = None,
        regularize: bool = True,
        encoder_outputs: Context | None = None,
        word_bias: Tensor | None = None,
        cache: Cache | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int = 0,
        num_items_in_batch: Tensor | int | None = None,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
        **kwargs: Any,
    ) -> CLMIUOutput:
        """As `EncoderDecoderCaptioner.forward`. Each token's logits are those of a [MASK] after it.

        Args:
            patches: With `patch_grid`, the processor's, for a model that reads the photo's own pixels.
            regularize: Without it, `labels` are scored as plain captions, whatever the stage.
            use_cache: If False, no keys or values are shared: each row is one sequence, image and all.
        """
        config, context, views = self.config, encoder_outputs, None
        if context is None:
            views = self.read_views(
                pixel_values,
                features,
                image_ids,
                detector_pixel_values,
                patches=patches,
                patch_grid=patch_grid,
            )
            context = self.embed_views(views)
        past = getattr(cache, "self_attention_cache", cache)
        input_ids, positions = self._decoder_inputs(decoder_input_ids, decoder_attention_mask, labels, past)
        self._check_rows(len(input_ids), context.images)
        losses: dict[str, Any] = {}
        if labels is not None and views is not None and regularize:
            pairs = unpack(labels, context.images, config)
            context, losses = objectives.stage_losses(self, views, context, pairs, image_ids)
        output = CLMIUOutput()
        if not {"masked_token", "caption"} & set(losses):
            if labels is not None and regularize:
                input_ids = self._drop_words(input_ids, positions, config.mask_token_id)
            if use_cache is False and labels is None:
                context = context.take(torch.arange(len(input_ids)) // (len(input_ids) // context.images))
            else:
                context = self.decoder.remember(context)
            count = logits_to_keep if logits_to_keep and labels is None else input_ids.shape[1]
            reading = self.decoder.predict(context, input_ids, positions, count, past)
            logits = self.score_tokens(reading.words)
            output = CLMIUOutput(
                logits=logits if word_bias is None else logits + word_bias,
                cache=cache,
                decoder_hidden_states=tuple(reading.text_levels) if output_hidden_states else None,
                cross_attentions=tuple(reading.graph_weights) if output_attentions else None,
            )
            if labels is not None:
                losses["caption"] = self._caption_loss(output["logits"], labels, label_weights, regularize)
        if labels is None:
            return output
        total = self._share(objectives.total(losses), labels, num_items_in_batch)
        return replace(output, loss=total, **{f"{name}_loss": loss for name, loss in losses.items()})
