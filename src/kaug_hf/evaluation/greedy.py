"""Greedy decoding that stops computing a row once it has ended.

Stock `generate` carries the whole batch until its longest answer ends, and on an open question one answer in
a few runs to the token limit.
"""

from typing import Any

import torch


def decode_live_rows(
    model: Any,
    input_ids: torch.Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    **model_kwargs: Any,
) -> torch.Tensor:
    """A `custom_generate` for decoder-only models. Processors and criteria still see every row."""
    live = torch.arange(len(input_ids), device=input_ids.device)
    output = model._prefill(input_ids, generation_config, model_kwargs)
    scores = torch.zeros(len(live), output.logits.shape[-1], device=live.device)
    while True:
        model_kwargs = model._update_model_kwargs_for_generation(output, model_kwargs)
        scores[live] = output.logits[:, -1].to(scores)
        tokens = torch.full_like(input_ids[:, 0], int(generation_config._pad_token_tensor or 0))
        tokens[live] = logits_processor(input_ids, scores)[live].argmax(dim=-1)
        input_ids = torch.cat([input_ids, tokens[:, None]], dim=1)
        going = ~stopping_criteria(input_ids, scores)[live]
        if not going.any():
            return input_ids
        if not going.all():
            model_kwargs, live = _keep(model_kwargs, going), live[going]
        inputs = model.prepare_inputs_for_generation(input_ids[live], next_sequence_length=1, **model_kwargs)
        output = model(**inputs, return_dict=True)


def _keep(model_kwargs: dict[str, Any], going: torch.Tensor) -> dict[str, Any]:
    cache = model_kwargs["cache"]
    branches = len(cache.layers[0].keys) // len(going)  # guided decoding caches two rows for each
    cache.reorder_cache(going.repeat_interleave(branches).nonzero()[:, 0])
    return {
        name: value[going] if torch.is_tensor(value) and value.shape[:1] == going.shape else value
        for name, value in model_kwargs.items()
    }
