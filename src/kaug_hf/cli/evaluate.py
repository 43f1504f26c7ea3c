"""`kaug evaluate`."""

import json
from typing import Annotated

import typer

from kaug_hf.cli.options import Json, Knowledge, Model
from kaug_hf.errors import InputError
from kaug_hf.evaluation.pope import evaluate_pope, read_questions
from kaug_hf.inference.loading import OWN, load
from kaug_hf.modeling.kaug.model import DEFAULT_HOST


def evaluate(
    benchmark: Annotated[str, typer.Option(help="pope")],
    dataset: Annotated[str, typer.Option(help="The question file, with images/ beside it.")],
    model: Model = None,
    knowledge: Knowledge = OWN,
    wrong_knowledge: Annotated[
        bool, typer.Option("--wrong-knowledge", help="A control: retrieve from another photo.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Score a model on a benchmark, on the papers' ×100 scale."""
    if benchmark.lower() != "pope":
        raise InputError(f"unknown benchmark {benchmark}; choose pope")
    questions = read_questions(dataset)
    result = {
        **evaluate_pope(*load(model, knowledge), questions, wrong_knowledge),
        "model": model or DEFAULT_HOST,
        "knowledge": knowledge,
        "wrong_knowledge": wrong_knowledge,
    }
    if as_json:
        print(json.dumps(result))
        return
    for name, value in result.items():
        print(f"{name:16}{value:.2f}" if isinstance(value, float) else f"{name:16}{json.dumps(value)}")
