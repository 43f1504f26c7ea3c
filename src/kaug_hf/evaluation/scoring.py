"""Scoring predictions that exist."""

from pathlib import Path
from typing import Any

from kaug_hf.errors import InputError
from kaug_hf.evaluation import comparison
from kaug_hf.evaluation.answering import OFF, ON
from kaug_hf.evaluation.benchmarks import get_benchmark
from kaug_hf.evaluation.display import check_plot, save_plot
from kaug_hf.evaluation.journal import read_run, run_folder
from kaug_hf.evaluation.results import score_run


def score_predictions(
    predictions: str | Path,
    benchmark: str | None = None,
    references: str | Path | None = None,
    *,
    against: str | Path | None = None,
    plot: str | Path | None = None,
    **scoring: Any,
) -> dict[str, Any]:
    """Score a folder that `evaluate` wrote, or predictions in a benchmark's own format.

    Args:
        benchmark: By default that of the folder, or else `captions`.
        references: The benchmark's data, if the predictions do not hold the right answers.
        against: Other predictions, to return the differences from.
        scoring: As for `evaluate`.
    """
    if plot:
        check_plot(plot, against is not None, "--against")
    paths = [Path(path).expanduser() for path in (predictions, against) if path is not None]
    own = {path: read_run(folder) for path in paths if (folder := run_folder(path))}
    chosen = get_benchmark(
        benchmark or next((run.record["benchmark"] for run in own.values()), "captions"), **scoring
    )
    runs = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder; check the path")
        if run_folder(path / ON):
            raise InputError(f"{path} holds several runs; score {path / ON}, with --against {path / OFF}")
        run = own.get(path) or chosen.read_answers(path, references)
        if (made_for := run.record.get("benchmark", chosen.name)) != chosen.name:
            raise InputError(f"{path} is a run of {made_for}, not of {chosen.name}; leave out --benchmark")
        if references and len(own) == len(set(paths)):
            raise InputError(f"{path} holds its own right answers; leave out --references")
        if not run.grades and not any(map(str.strip, run.answers.values())):
            raise InputError(f"{path} holds no answers; give a file with the model's answer in each row")
        if all(answer.strip() == item.question.strip() != "" for item, answer in run.answered):
            raise InputError(f'{path} holds questions, not answers; put the model\'s under "prediction"')
        run.record = {"dataset": references and str(references), **run.record, "predictions": str(path)}
        runs[str(path)] = scored = score_run(chosen, run)
        if not scored.counts and not scoring.get("judge"):
            raise InputError(f"nothing in {path} can be scored; it needs a --judge, or references")
    if len(runs) < len(paths):
        raise InputError(f"{against} is compared with itself; give another run")
    if not against:
        return runs[str(paths[0])].result
    result = comparison.compare(chosen, runs, str(paths[1]))
    if plot:
        save_plot(result, chosen, plot)
    return result
