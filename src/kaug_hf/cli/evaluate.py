"""`kaug evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from kaug_hf.cli.options import Json, Knowledge, Model
from kaug_hf.errors import InputError
from kaug_hf.evaluation.captions import evaluate_captions
from kaug_hf.evaluation.pope import evaluate_pope, read_questions
from kaug_hf.inference.loading import OWN, load
from kaug_hf.modeling.kaug.model import DEFAULT_HOST


def evaluate(
    benchmark: Annotated[str, typer.Option(help="pope, or captions for any captioned dataset.")],
    dataset: Annotated[str, typer.Option(help="POPE's question file, or a captioned dataset.")],
    model: Model = None,
    knowledge: Knowledge = OWN,
    wrong_knowledge: Annotated[
        bool, typer.Option("--wrong-knowledge", help="A control: retrieve from another photo.")
    ] = False,
    split: Annotated[str | None, typer.Option(help="For captions; by default the most held-out.")] = None,
    features: Annotated[
        list[Path] | None, typer.Option(help="For captions: an HDF5 file of views. Repeat it.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Score a model on a benchmark, on the papers' ×100 scale."""
    if benchmark.lower() == "pope":
        if split or features:
            raise InputError("POPE has no splits or features; leave out --split and --features")
        questions = read_questions(dataset)
        scores = evaluate_pope(*load(model, knowledge), questions, wrong_knowledge)
    elif benchmark.lower() == "captions":
        if wrong_knowledge:
            raise InputError("--wrong-knowledge is for POPE; leave it out")
        scores = evaluate_captions(*load(model, knowledge), dataset, split, features or ())
    else:
        raise InputError(f"unknown benchmark {benchmark}; choose pope or captions")
    setting = {"model": " + ".join(model or [DEFAULT_HOST]), "knowledge": knowledge}
    result = {**scores, **setting, "wrong_knowledge": wrong_knowledge}
    if as_json:
        print(json.dumps(result))
        return
    for name, value in result.items():
        print(f"{name:16}{value:.2f}" if isinstance(value, float) else f"{name:16}{json.dumps(value)}")
