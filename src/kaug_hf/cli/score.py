"""`kaug score`."""

from pathlib import Path
from typing import Annotated

import typer

from kaug_hf.cli import results
from kaug_hf.cli.options import Json
from kaug_hf.evaluation import score_predictions
from kaug_hf.evaluation.judges import get_judge


def score(
    predictions: Annotated[
        Path,
        typer.Argument(help="A folder from `kaug evaluate`, captions, or a benchmark's own result files."),
    ],
    references: Annotated[
        str | None, typer.Option(help="The right answers: a caption or question file, a folder or a Hub id.")
    ] = None,
    benchmark: Annotated[
        str | None, typer.Option(help=f"One of {results.NAMES}.", show_default="captions")
    ] = None,
    against: Annotated[
        Path | None, typer.Option(help="Other predictions, to show the differences from.")
    ] = None,
    plot: results.Plot = None,
    judge: results.JudgeName = None,
    judge_url: results.JudgeUrl = None,
    judge_prompt: results.JudgePrompt = None,
    judge_workers: results.JudgeWorkers = 4,
    synonyms: results.Synonyms = None,
    metrics: results.Metrics = None,
    as_json: Json = False,
) -> bool:
    """Score existing predictions, on the papers' ×100 scale."""
    result = score_predictions(
        predictions,
        benchmark,
        references,
        against=against,
        plot=plot,
        judge=get_judge(judge, judge_url, judge_workers),
        judge_prompt=judge_prompt,
        synonyms=synonyms,
        metrics=metrics,
    )
    return results.report(result, as_json)
