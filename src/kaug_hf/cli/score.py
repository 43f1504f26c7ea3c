"""`kaug score`."""

import json
from pathlib import Path
from typing import Annotated

import typer


def score(
    predictions: Annotated[
        Path, typer.Argument(help="Rows from `kaug caption`, COCO results, or rows that hold references.")
    ],
    references: Annotated[
        str | None, typer.Option(help="The reference captions: a caption file, dataset folder or Hub id.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score captions with BLEU, ROUGE-L and CIDEr-D, on the papers' ×100 scale."""
    from kaug_hf.data.predictions import read_predictions
    from kaug_hf.metrics import score_captions

    captions, targets = read_predictions(predictions, references)
    scores = score_captions(captions, targets)
    if as_json:
        print(json.dumps({**scores, "images": len(captions)}))
    else:
        print(*(f"{name:8}{value:8.2f}" for name, value in scores.items()), sep="\n")
        print(f"{'images':8}{len(captions):8}")
