"""`kaug train`."""

import argparse
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from kaug_hf.errors import InputError

# Options that typer does not know are TrainingArguments.
CONTEXT_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True}


def train(
    dataset: Annotated[str, typer.Option(help="A folder of captioned photos, a caption file or a Hub id.")],
    output_dir: Annotated[
        Path, typer.Option("--output-dir", "--output_dir", help="Where the model goes. Rerun to resume.")
    ],
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RECIPE] [TrainingArguments flags]",
            help="A recipe's name or JSON file, then flags such as --num_train_epochs 5.",
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(help="haav, xmodal-ctx, clmiu, kaug, another preset or JSON file, or a checkpoint."),
    ] = None,
    views: Annotated[str | None, typer.Option(help="A view preset's name or JSON file.")] = None,
    encoder: Annotated[str | None, typer.Option(help="The dual encoder, in place of the preset's.")] = None,
    cache_dir: Annotated[
        Path | None,
        typer.Option(help="Where encoded photos are kept. Runs can share it; default: in the output."),
    ] = None,
    features: Annotated[
        list[Path] | None, typer.Option(help="An HDF5 file of precomputed views. Repeat it.")
    ] = None,
    unlabelled: Annotated[Path | None, typer.Option(help="Photos with no captions, for HAAV.")] = None,
    knowledge: Annotated[
        str | None,
        typer.Option(help="A store to train with in place of the usual one, or `none`.", metavar="STORE"),
    ] = None,
    graph: Annotated[
        list[Path] | None,
        typer.Option(help="ConceptNet's assertions or plain triples, for CLMIU. Repeat it."),
    ] = None,
    lora: Annotated[int | None, typer.Option(help="Train only an adapter, of this rank.")] = None,
) -> None:
    """Train or fine-tune a model on your photos."""
    from kaug_hf import distributed
    from kaug_hf.training.run import train as run

    flags = list(words or [])
    recipe = flags.pop(0) if flags and not flags[0].startswith("-") else None
    result = run(
        dataset,
        output_dir,
        recipe,
        model=model,
        views=views,
        encoder=encoder,
        cache_dir=cache_dir,
        features=features or (),
        unlabelled=unlabelled,
        knowledge=knowledge,
        graph=graph or (),
        lora=lora,
        **_parse(flags),
    )
    score = "" if result.cider is None else f", validation CIDEr {result.cider:.1f}"
    if not distributed.rank():
        print(f"{result.folder}: step {result.step}{score}")


def _parse(flags: list[str]) -> dict[str, Any]:
    """Only the `TrainingArguments` that were given, so that the recipe supplies the rest."""
    from transformers import HfArgumentParser, TrainingArguments

    class Parser(HfArgumentParser):
        def error(self, message: str) -> NoReturn:
            raise InputError(f"{message}; see `kaug train --help` and transformers' TrainingArguments")

    parser = Parser(TrainingArguments, allow_abbrev=False)
    for action in parser._actions:
        action.default = argparse.SUPPRESS
    return vars(parser.parse_args(flags))
