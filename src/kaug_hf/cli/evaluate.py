"""`kaug evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from kaug_hf import evaluation
from kaug_hf.cli import results
from kaug_hf.cli.options import Json, Knowledge, MaxNewTokens, Model
from kaug_hf.evaluation.judges import get_judge
from kaug_hf.inference.generation import BATCH_SIZE
from kaug_hf.inference.loading import OWN


def evaluate(
    benchmark: Annotated[str, typer.Option(help=f"One of {results.NAMES}, or retrieval.")],
    dataset: Annotated[
        str | None,
        typer.Option(
            help="The benchmark's official files, Parquet files or a Hub id.", show_default="on the Hub"
        ),
    ] = None,
    model: Model = None,
    knowledge: Knowledge = OWN,
    compare: Annotated[bool, typer.Option("--compare", help="Run with knowledge on, off and wrong.")] = False,
    wrong_knowledge: Annotated[
        bool | None, typer.Option(help="A control: retrieve from another photo.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(help="A folder for predictions and results. A rerun resumes.")
    ] = None,
    plot: results.Plot = None,
    split: Annotated[
        str | None, typer.Option(help="By default the benchmark's, or the most held-out.")
    ] = None,
    images: Annotated[
        Path | None, typer.Option(help="The photos' folder, if the dataset lacks them.")
    ] = None,
    features: Annotated[
        list[Path] | None, typer.Option(help="For a captioner: an HDF5 file of views. Repeat it.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Use only the first this many photos.")] = None,
    prompt: Annotated[
        str | None, typer.Option(help="A prompt with {question}, or `own` for the model's caption prompt.")
    ] = None,
    max_new_tokens: MaxNewTokens = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Answers written at once.")] = BATCH_SIZE,
    judge: results.JudgeName = None,
    judge_url: results.JudgeUrl = None,
    judge_prompt: results.JudgePrompt = None,
    judge_workers: results.JudgeWorkers = 4,
    synonyms: results.Synonyms = None,
    metrics: results.Metrics = None,
    as_json: Json = False,
) -> bool:
    """Score a model on a benchmark, on the papers' ×100 scale."""
    result = evaluation.evaluate(
        benchmark,
        model,
        dataset,
        knowledge=knowledge,
        wrong_knowledge=wrong_knowledge,
        compare=compare,
        output=output,
        plot=plot,
        split=split,
        images=images,
        features=features or (),
        limit=limit,
        prompt=prompt,
        max_new_tokens=max_new_tokens,
        batch_size=batch_size,
        judge=get_judge(judge, judge_url, judge_workers),
        judge_prompt=judge_prompt,
        synonyms=synonyms,
        metrics=metrics,
    )
    return results.report(result, as_json)
