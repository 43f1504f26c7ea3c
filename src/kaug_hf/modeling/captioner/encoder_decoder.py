"""The forward pass that HAAV and Xmodal-Ctx share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn
from transformers import Cache

from kaug_hf.modeling.captioner.features import Features
from kaug_hf.modeling.captioner.model import CaptionerModel, CaptionerOutput
from kaug_hf.modeling.layers.decoder import Decoder, Memory


class EncodedImages(NamedTuple):
    levels: Tensor  # (levels, images, tokens, size): the decoder's views, end to end
    mask: Tensor  # (images, tokens)
    lengths: dict[str, int]
    loss: Tensor | None = None


class EncoderDecoderCaptioner(CaptionerModel):
    """A family supplies `encode`, and a `decoder` from `make_decoder`."""

    decoder: Decoder

    def make_decoder(self, layer: Callable[[Any, int], nn.Module]) -> Decoder:
        config = self.config
        return Decoder(
            config.layer_spec,
            (layer(config, index) for index in range(config.decoder_layers)),
            config.vocab_size,
            word_scale=config.hidden_size**0.5 if config.tie_word_embeddings else 1.0,
            position_scale=config.position_scale,
            dropout=config.embedding_dropout,
            table_size=config.position_table_size,
        )

    def encode(
        self, views: Features, image_ids: Sequence[str] | None, scored: bool, regularize: bool = True
    ) -> EncodedImages:
        """The encoder's output and, if `scored`, any loss that the encoder adds."""
        raise NotImplementedError

    def remember(self, views: Features) -> Memory:
        return self.decoder.remember(*self.encode(views, None, False)[:3])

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
        unlabelled: int = 0,
        regularize: bool = True,
        encoder_outputs: Memory | None = None,
        word_bias: Tensor | None = None,
        cache: Cache | None = None,
        num_items_in_batch: Tensor | int | None = None,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
        **kwargs: Any,
    ) -> CaptionerOutput:
        """An image may have several consecutive rows of text; it is encoded once.

        Args:
            labels: Captions with their end tokens, padded with -100. Without `decoder_input_ids`, a row may
                hold several captions end to end.
            label_weights: A factor on each label's loss.
            image_ids: Keep an image from retrieving its own captions, and from being its own negative.
            unlabelled: The last this many images have no text, and feed only the encoder's own loss.
            regularize: Without it, there is no label smoothing, word dropout or view noise.
            word_bias: Added to the logits, (rows, words or 1, vocabulary); in `generate`, the word prior.
        """
        encoder_loss = None
        if encoder_outputs is None:
            views = self.read_views(pixel_values, features, image_ids, detector_pixel_values)
            levels, mask, lengths, encoder_loss = self.encode(
                views, image_ids, self.training and labels is not None, regularize
            )
            captioned = len(mask) - unlabelled
            encoder_outputs = self.decoder.remember(levels[:, :captioned], mask[:captioned], lengths)
        past = getattr(cache, "self_attention_cache", cache)  # the memory already holds the other half
        input_ids, positions = self._decoder_inputs(decoder_input_ids, decoder_attention_mask, labels, past)
        if regularize and labels is not None:
            input_ids = self._drop_words(input_ids, positions, self.config.unk_token_id)
        self._check_rows(len(input_ids), encoder_outputs.images)
        states, layer_inputs, view_weights = self.decoder(input_ids, positions, encoder_outputs, past)
        logits = self.lm_head(states)
        if word_bias is not None:
            logits = logits + word_bias

        loss = caption_loss = None
        if labels is not None:
            caption_loss = self._caption_loss(logits, labels, label_weights, regularize)
            loss = caption_loss if encoder_loss is None else caption_loss + encoder_loss
            loss = self._share(loss, labels, num_items_in_batch)
        return CaptionerOutput(
            loss=loss,
            logits=logits,
            cache=cache,
            caption_loss=caption_loss,
            decoder_hidden_states=(*layer_inputs, states) if output_hidden_states else None,
            cross_attentions=view_weights if output_attentions else None,
        )
