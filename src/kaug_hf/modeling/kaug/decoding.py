"""Stock `generate` over a prompt that is longer than the caller's ids.

`generate` keeps the caller's ids, so lengths, penalties, stopping and streaming never see the hint. These
hooks feed the language model the spliced embeddings in their place.
"""

from typing import Any

import torch
from transformers.modeling_outputs import CausalLMOutputWithPast

from kaug_hf.modeling.kaug import hosts
from kaug_hf.modeling.kaug.splice import Spliced


class SplicedDecoding:
    host: Any

    @staticmethod
    def prompt_arguments(
        prompts: Spliced, branches: int, guidance: float, input_ids: torch.Tensor, kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        # An earlier turn's cache was filled under another hint.
        if (cache := kwargs.get("cache")) is not None and cache.get_seq_length():
            del kwargs["cache"]
        return {
            **kwargs,
            "attention_mask": torch.ones_like(input_ids),
            # [rows, branches, length, ...], so that `generate` repeats them per beam
            "prompt_embeds": prompts.embeds.unflatten(0, (-1, branches)),
            "prompt_mask": prompts.mask.unflatten(0, (-1, branches)),
            "prompt_length": input_ids.shape[1],
            "guidance": guidance,
        }

    def prepare_inputs_for_generation(
        self,
        input_ids: torch.Tensor,
        prompt_embeds: torch.Tensor,
        prompt_mask: torch.Tensor,
        prompt_length: int,
        guidance: float,
        cache: Any = None,
        **kwargs: Any,
    ) -> dict[str, Any]:
        branches, length = prompt_mask.shape[1:]
        written = input_ids[:, prompt_length:].repeat_interleave(branches, dim=0).to(prompt_mask.device)
        cached = int(cache.get_seq_length()) if cache is not None else 0
        unseen = self.host.get_input_embeddings()(written[:, max(0, cached - length) :])
        passed = ("use_cache", "logits_to_keep", "output_attentions", "output_hidden_states")
        return {
            "inputs_embeds": torch.cat([prompt_embeds[:, :, cached:].flatten(0, 1), unseen], dim=1),
            "attention_mask": torch.cat([prompt_mask.flatten(0, 1), torch.ones_like(written)], dim=1),
            "cache": cache,
            "branches": branches,
            "guidance": guidance,
            **{name: kwargs[name] for name in passed if name in kwargs},
        }

    def decoding_step(
        self,
        inputs_embeds: torch.Tensor,
        attention_mask: Any,
        branches: int = 1,
        guidance: float = 1.0,
        **kwargs: Any,
    ) -> CausalLMOutputWithPast:
        positions = (attention_mask.cumsum(dim=1) - 1).clamp(min=0)[:, -inputs_embeds.shape[1] :]
        output = hosts.language_model(self.host)(
            inputs_embeds=inputs_embeds,
            attention_mask=attention_mask,
            position_ids=positions,
            **{**kwargs, "return_dict": True},
        )
        logits = output.logits
        if branches == 2:
            hinted, plain = logits.float().log_softmax(dim=-1).unflatten(0, (-1, 2)).unbind(dim=1)
            logits = (guidance * hinted + (1 - guidance) * plain).log_softmax(dim=-1)
        return CausalLMOutputWithPast(
            logits=logits,
            cache=output.cache,
            hidden_states=output.hidden_states,
            attentions=output.attentions,
        )

    def _reorder_cache(self, cache: Any, beam_idx: torch.Tensor) -> Any:
        branches = len(cache.layers[0].keys) // len(beam_idx)
        cache.reorder_cache((beam_idx[:, None] * branches + torch.arange(branches).to(beam_idx)).flatten())
        return cache

    def _prepare_cache_for_generation(
        self, generation_config: Any, model_kwargs: dict[str, Any], mode: Any, rows: int, length: int
    ) -> Any:
        # A static cache must have room for the hint.
        branches, spliced = model_kwargs["prompt_mask"].shape[1:]
        length += spliced - model_kwargs["prompt_length"]
        return super()._prepare_cache_for_generation(  # type: ignore[misc]
            generation_config, model_kwargs, mode, rows * branches, length
        )
