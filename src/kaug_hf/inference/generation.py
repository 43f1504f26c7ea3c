"""Images in, texts out, for every family."""

from collections.abc import Sequence
from typing import Any

import torch

from kaug_hf.errors import InputError
from kaug_hf.processors.text import as_sentence

BATCH_SIZE = 16


def prepare(processor: Any, images: Sequence[Any], prompts: Sequence[str] | None = None) -> Any:
    """The model's inputs. KAug reads a prompt as a question; a captioner, as its caption's first words."""
    if prompts is None:
        return processor(images=list(images), return_tensors="pt")
    if hasattr(processor, "prompt"):
        prompts = [processor.prompt(prompt) if prompt else prompt for prompt in prompts]
    return processor(images=list(images), text=list(prompts), return_tensors="pt")


@torch.inference_mode()
def write_texts(model: Any, processor: Any, inputs: Any, **generate_kwargs: Any) -> list[list[str]]:
    """What the model writes for each row of `inputs`, without the prompt: one text per returned sequence."""
    inputs = {
        name: value.to(model.device) if torch.is_tensor(value) else value for name, value in inputs.items()
    }
    options = inputs | generate_kwargs
    if "is_caption" in inputs:
        # With knowledge off, `generate` is the host's and would not do this itself.
        model.add_stopping(inputs["input_ids"], options)
    output = model.generate(**options)
    sequences = getattr(output, "sequences", output)
    rows = len(inputs.get("input_ids", next(iter(inputs.get("features", inputs).values()))))
    each = len(sequences) // rows
    if (prompt := inputs.get("input_ids")) is not None and torch.equal(
        sequences[::each, : prompt.shape[1]], prompt
    ):
        sequences = sequences[:, prompt.shape[1] :]
    texts = [text.strip() for text in processor.batch_decode(sequences, skip_special_tokens=True)]
    for i, last in enumerate(sequences[:, -1].tolist()):
        if "is_caption" in inputs and inputs["is_caption"][i // each]:
            texts[i] = as_sentence(texts[i], ran_out=last not in processor.tokenizer.all_special_ids)
    return [texts[row * each : (row + 1) * each] for row in range(rows)]


def check_answers_questions(model: Any) -> None:
    if model.config.model_type != "kaug":
        raise InputError(
            f"a {model.config.model_type} model writes captions and cannot answer questions; "
            "use a KAug checkpoint, or leave out --model"
        )
