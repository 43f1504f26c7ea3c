"""What `kaug evaluate` and `kaug score` share: the options that say how to score, and printing a result."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from kaug_hf import distributed
from kaug_hf.evaluation.benchmarks import BENCHMARKS, get_benchmark
from kaug_hf.evaluation.display import as_table
from kaug_hf.evaluation.judges import KEY_VARIABLE

NAMES = ", ".join(BENCHMARKS)

JudgeName = Annotated[
    str | None,
    typer.Option(
        help="For mmvet and llava_bench: a chat model's folder or Hub id, or its name at --judge-url."
    ),
]
JudgeUrl = Annotated[
    str | None,
    typer.Option(help=f"An OpenAI-compatible endpoint, up to /v1. Its key goes in {KEY_VARIABLE}."),
]
JudgeWorkers = Annotated[int, typer.Option(min=1, help="The most calls to the endpoint at once.")]
JudgePrompt = Annotated[Path | None, typer.Option(help="The official judge prompt, in place of our rubric.")]
Synonyms = Annotated[
    Path | None, typer.Option(help="For chair: the authors' synonyms.txt, in place of ours.")
]
Metrics = Annotated[
    list[str] | None, typer.Option("--metric", help="For captions: meteor or spice. Repeat it.")
]
Plot = Annotated[Path | None, typer.Option(help="Draw the comparison in this .png, .svg or .pdf file.")]


def report(result: dict[str, Any], as_json: bool) -> bool:
    """Print a result or a comparison, and return whether a photo or the judge failed."""
    runs = list(result["runs"].values()) if "runs" in result else [result]
    if distributed.rank():
        return False
    if as_json:
        print(json.dumps(result))
    elif "runs" in result:
        print(as_table(result, get_benchmark(runs[0]["benchmark"])))
        if any(run.get("unclear_answers") for run in runs):
            counts = (f"{name} {run['unclear_answers']}" for name, run in result["runs"].items())
            print(f"Answers that say neither yes nor no: {', '.join(counts)}.")
        for caveat in dict.fromkeys(caveat for run in runs for caveat in run["caveats"]):
            print(f"Not comparable with papers: {caveat}.")
    else:
        shown = {name: value for name, value in result.items() if value is not None and value != []}
        width = max(map(len, shown)) + 2
        for name, value in shown.items():
            print(f"{name:{width}}{f'{value:.2f}' if isinstance(value, float) else json.dumps(value)}")
    return any(run.get("unreadable_photos") or (run.get("ungraded") and run["judge_prompt"]) for run in runs)
