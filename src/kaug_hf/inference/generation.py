"""Images in, texts out, for every family."""

from collections.abc import Sequence
from typing import Any

import torch

from kaug_hf.errors import InputError
from kaug_hf.processors.captioner import MAX_CAPTION_TOKENS
from kaug_hf.processors.text import as_sentence

BATCH_SIZE = 16
_T5_ROOM = 8192  # it states no limit


def prepare(processor: Any, images: Sequence[Any], prompts: Sequence[str] | None = None) -> Any:
    """The model's inputs. KAug reads a prompt as a question; a captioner, as its caption's first words."""
    if prompts is None:
        return processor(images=list(images), return_tensors="pt")
    if hasattr(processor, "prompt"):
        prompts = [processor.prompt(prompt) if prompt else prompt for prompt in prompts]
    return processor(images=list(images), text=list(prompts), return_tensors="pt")


def write_texts(model: Any, processor: Any, inputs: Any, **generate_kwargs: Any) -> list[list[str]]:
    """What the model writes for each row of `inputs`, without the prompt: one text per returned sequence."""
    return as_texts(processor, inputs, write_ids(model, inputs, **generate_kwargs)[0])


@torch.inference_mode()
def write_ids(model: Any, inputs: Any, **generate_kwargs: Any) -> tuple[torch.Tensor, Any]:
    """The ids that follow any `input_ids`, (rows, sequences, tokens), and all that `generate` returned."""
    _check_length(model, inputs)
    inputs = {
        name: value.to(model.device) if torch.is_tensor(value) else value for name, value in inputs.items()
    }
    options = inputs | generate_kwargs
    if "is_caption" in inputs:
        # With knowledge off, `generate` is the host's and would not do this itself.
        model.add_stopping(inputs["input_ids"], options)
    output = model.generate(**options)
    rows = len(inputs.get("input_ids", next(iter(inputs.get("features", inputs).values()))))
    sequences = getattr(output, "sequences", output).unflatten(0, (rows, -1))
    if (prompt := inputs.get("input_ids")) is not None and torch.equal(
        sequences[:, 0, : prompt.shape[1]], prompt
    ):
        sequences = sequences[:, :, prompt.shape[1] :]
    return sequences, output


def as_texts(processor: Any, inputs: Any, sequences: torch.Tensor) -> list[list[str]]:
    rows = [
        [text.strip() for text in processor.batch_decode(row, skip_special_tokens=True)] for row in sequences
    ]
    for row, is_caption in enumerate(inputs.get("is_caption", ())):
        for i, last in enumerate(sequences[row, :, -1].tolist() if is_caption else ()):
            rows[row][i] = as_sentence(rows[row][i], ran_out=last not in processor.tokenizer.all_special_ids)
    return rows


def _check_length(model: Any, inputs: Any) -> None:
    """Past its context, a model takes minutes and gigabytes to write nonsense."""
    ids, room = inputs.get("decoder_input_ids", inputs.get("input_ids")), MAX_CAPTION_TOKENS
    if model.config.model_type == "kaug":
        room = getattr(model.config.get_text_config(), "max_position_embeddings", None) or _T5_ROOM
    if ids is not None and ids.shape[1] > room:
        raise InputError(f"the prompt takes {ids.shape[1]:,} tokens and the model reads {room:,}; shorten it")


def check_answers_questions(model: Any) -> None:
    if model.config.model_type != "kaug":
        raise InputError(
            f"a {model.config.model_type} model writes captions and cannot answer questions; "
            "use a KAug checkpoint, or leave out --model"
        )
