"""Several captioners that write one caption, from the mean of their word probabilities."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Cache, PreTrainedModel

from kaug_hf.errors import InputError
from kaug_hf.modeling.captioner.decoding import SharedMemoryDecoding
from kaug_hf.modeling.captioner.model import CaptionerModel, CaptionerOutput


class _MemberCache:
    """One member's layers of the ensemble's cache, which beam search reorders as a whole."""

    def __init__(self, cache: Cache, first_layer: int) -> None:
        self.cache, self.first_layer = getattr(cache, "self_attention_cache", cache), first_layer

    def update(self, keys: Tensor, values: Tensor, layer: int) -> tuple[Tensor, Tensor]:
        return self.cache.update(keys, values, self.first_layer + layer)

    def get_seq_length(self) -> int:
        return self.cache.get_seq_length(self.first_layer)


class CaptionerEnsemble(PreTrainedModel, SharedMemoryDecoding):
    """For `generate` only. The members may be of different families, but share a tokenizer and processor."""

    main_input_name = CaptionerModel.main_input_name
    _supports_sdpa = True

    def __init__(self, members: Sequence[CaptionerModel]) -> None:
        if not all(isinstance(member, CaptionerModel) for member in members):
            raise InputError(
                "only HAAV, Xmodal-Ctx and CLMIU checkpoints form an ensemble; give one other model alone"
            )
        config = copy.deepcopy(members[0].config)
        config.decoder_layers = sum(member.config.decoder_layers for member in members)
        super().__init__(config)
        self.members = nn.ModuleList(members)
        self.generation_config = copy.deepcopy(members[0].generation_config)
        self.eval()

    def forward(
        self,
        decoder_input_ids: Tensor,
        encoder_outputs: Sequence[Any],
        decoder_attention_mask: Tensor | None = None,
        word_bias: Tensor | None = None,
        cache: Cache | None = None,
        pixel_values: None = None,  # these six are named so that `generate` accepts them
        detector_pixel_values: None = None,
        patches: None = None,
        patch_grid: None = None,
        features: None = None,
        image_ids: None = None,
        **kwargs: Any,
    ) -> CaptionerOutput:
        log_probs, first_layer = [], 0
        for index, (member, memory) in enumerate(zip(self.members, encoder_outputs, strict=True)):
            output = member(
                decoder_input_ids=decoder_input_ids,
                decoder_attention_mask=decoder_attention_mask,
                encoder_outputs=memory,
                word_bias=None if word_bias is None else word_bias[:, index, None],
                cache=None if cache is None else _MemberCache(cache, first_layer),
            )
            log_probs.append(output.logits.float().log_softmax(-1))
            first_layer += len(memory.layers)
        return CaptionerOutput(
            logits=torch.stack(log_probs).logsumexp(0) - math.log(len(log_probs)), cache=cache
        )

    def _prepare_model_inputs(
        self, inputs: Tensor | None, bos_token_id: Tensor | None, model_kwargs: dict[str, Any]
    ) -> tuple[Tensor, str, dict[str, Any]]:
        members: Any = self.members
        prepared = [
            member._prepare_model_inputs(inputs, bos_token_id, dict(model_kwargs)) for member in members
        ]
        rows, name, first = prepared[0]
        no_bias = torch.zeros(len(rows), 1, self.config.vocab_size, device=rows.device)
        return (
            rows,
            name,
            {
                **first,
                "encoder_outputs": [own["encoder_outputs"] for *_, own in prepared],
                "word_bias": torch.cat([own.get("word_bias", no_bias) for *_, own in prepared], 1),
            },
        )

    def save_pretrained(self, *args: Any, **kwargs: Any) -> None:
        raise InputError("an ensemble is not saved; keep its members, and load them together")
