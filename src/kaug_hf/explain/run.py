"""Running a model so as to explain it."""

from pathlib import Path
from typing import Any

import torch

from kaug_hf.data.images import is_url, open_image
from kaug_hf.errors import InputError
from kaug_hf.explain.explanation import Explanation, Word
from kaug_hf.explain.families import FAMILIES, Run, encoded
from kaug_hf.explain.page import PHOTO_SIDE
from kaug_hf.explain.words import probabilities, word_spans
from kaug_hf.inference.generation import as_texts, check_answers_questions, prepare, write_ids, write_texts
from kaug_hf.inference.loading import OWN, load
from kaug_hf.knowledge.store import KnowledgeStore
from kaug_hf.modeling.base import KnowledgeModel, observed
from kaug_hf.modeling.captioner.config import is_retrieved


def explain(
    image: Any,
    model: Any = None,
    processor: Any = None,
    *,
    question: str | None = None,
    knowledge: KnowledgeStore | str | Path | None = OWN,
    **generate_kwargs: Any,
) -> Explanation:
    """Caption a photo, or answer a question about it, and say where each word came from.

    Args:
        image: What `open_image` takes.
        model: What `load` takes, or a loaded model with its `processor`.
        question: For KAug only.
        knowledge: A store to use, for this call only, in place of the model's own.
    """
    name = Path(image).name if isinstance(image, str | Path) and not is_url(image) else "photo"
    image = open_image(image) if is_url(image) else image  # one download
    shown = open_image(image, min_size=PHOTO_SIDE)
    if not isinstance(model, torch.nn.Module):
        model, processor, knowledge = *load(model, knowledge), OWN
    if not isinstance(model, KnowledgeModel):
        raise InputError("an explanation is of one kaug_hf model; give an ensemble's members one at a time")
    if processor is None:
        raise InputError("a loaded model needs its processor; call explain(image, model, processor)")
    if question := (question or "").strip() or None:
        check_answers_questions(model)
    photo = processor.open_image(image)
    inputs = prepare(processor, [photo], [question] if question else None).to(model.device)
    store = model.knowledge if knowledge == OWN else None if knowledge == "none" else knowledge
    with observed(model), model.knowing(store):
        inputs = encoded(model, inputs)
        sequences, _ = write_ids(model, inputs, **generate_kwargs)
        text, ids = as_texts(processor, inputs, sequences)[0][0], sequences[0, 0].clone()
        # An encoder-decoder's ids begin with a token that it was given.
        written = ids[int(model.config.get_text_config().is_encoder_decoder) :].tolist()
        spans = word_spans(processor.tokenizer, written, text)
        chances = probabilities(model, inputs, written, spans)
        words = [Word(span.text, chance) for span, chance in zip(spans, chances, strict=True)]
        found = Explanation(shown, name, model.config.model_type, question, text, words)
        FAMILIES[found.family](found, Run(model, processor, photo, inputs, ids, spans))
    if store is not None and not all(map(is_retrieved, getattr(model.config, "views", ["image"]))):
        with observed(model), model.knowing(None):
            found.text_without = write_texts(model, processor, inputs, **generate_kwargs)[0][0]
            for word, chance in zip(words, probabilities(model, inputs, written, spans), strict=True):
                word.probability_without = chance
    return found
