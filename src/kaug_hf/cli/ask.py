"""`kaug ask`."""

import sys
from typing import Annotated

import typer

from kaug_hf.cli.options import Knowledge, MaxNewTokens, Model
from kaug_hf.cli.store import print_entries
from kaug_hf.data.images import open_image
from kaug_hf.errors import InputError
from kaug_hf.inference.generation import check_answers_questions, prepare, write_texts
from kaug_hf.inference.loading import OWN, load


def ask(
    image: Annotated[str, typer.Argument(help="A photo's path or URL.")],
    question: str,
    model: Model = None,
    knowledge: Knowledge = OWN,
    guidance: Annotated[float | None, typer.Option(help="The hint's weight: 0 none, 1 plain.")] = None,
    max_new_tokens: MaxNewTokens = None,
    show_knowledge: Annotated[
        bool, typer.Option("--show-knowledge", help="Also print the hint and its entries, to standard error.")
    ] = False,
) -> None:
    """Answer a question about a photo."""
    if not question.strip():
        raise InputError("the question is empty; ask one, or use `kaug caption`")
    photo = open_image(image)
    loaded, processor = load(model, knowledge)
    check_answers_questions(loaded)
    inputs = prepare(processor, [photo], [question]).to(loaded.device)
    if show_knowledge and loaded.knowledge is not None and guidance != 0:
        (hint,) = loaded.retrieve(**inputs)
        print_entries(hint.entries, sys.stderr)
        print(f"Hint: {hint.text.strip() or 'none'}", file=sys.stderr)
    print(write_texts(loaded, processor, inputs, max_new_tokens=max_new_tokens, guidance=guidance)[0][0])
