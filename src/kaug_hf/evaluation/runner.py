"""Evaluating a model, and scoring predictions that exist."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from kaug_hf import distributed
from kaug_hf.data.captions import load_captions
from kaug_hf.data.images import walk_images
from kaug_hf.errors import InputError
from kaug_hf.evaluation import comparison
from kaug_hf.evaluation.answering import OFF, ON, WRONG, Answerer
from kaug_hf.evaluation.benchmark import Benchmark, Item, Run, photo_in, write_json
from kaug_hf.evaluation.benchmarks import RETRIEVAL, get_benchmark
from kaug_hf.evaluation.generating import Generation
from kaug_hf.evaluation.journal import RESULT, SUBMISSION, Journal, fingerprint, read_run, run_folder
from kaug_hf.evaluation.leaks import refuse_leak, refuse_training_photos
from kaug_hf.evaluation.results import RECORDED, Scored, score_run
from kaug_hf.evaluation.retrieval import evaluate_retrieval
from kaug_hf.inference.generation import BATCH_SIZE, check_answers_questions
from kaug_hf.inference.loading import OWN, load
from kaug_hf.modeling.kaug.model import DEFAULT_HOST

logger = logging.getLogger(__name__)


def evaluate(
    benchmark: str,
    model: Any = None,
    dataset: str | Path | None = None,
    *,
    processor: Any = None,
    knowledge: Any = OWN,
    wrong_knowledge: bool | None = None,
    compare: bool = False,
    output: str | Path | None = None,
    plot: str | Path | None = None,
    split: str | None = None,
    images: str | Path | None = None,
    features: Sequence[Path] = (),
    limit: int | None = None,
    prompt: str | None = None,
    max_new_tokens: int | None = None,
    batch_size: int = BATCH_SIZE,
    **scoring: Any,
) -> dict[str, Any]:
    """Run a model on a benchmark, and return its scores with a record of how they were made.

    Under torchrun, the processes share the photos, and each returns the whole result.

    Args:
        model: What `load` takes, or a loaded model with its `processor`.
        dataset: The benchmark's official files, Parquet files or a Hub id. By default, its copy on the Hub.
        wrong_knowledge: A control that retrieves from another photo. Unless False, a comparison has it.
        compare: Run with knowledge on, off and wrong, and return the differences from off.
        output: A folder for the predictions, the result and the files to submit. A rerun resumes there.
        plot: A file for the comparison's plot.
        images: A folder that holds the photos, if the dataset does not.
        features: HDF5 files with a captioner's views.
        limit: Use only the first this many photos.
        prompt: Replaces the benchmark's. `{question}` stands for the question; `own` is the
            model's own caption prompt.
        scoring: `judge` and `judge_prompt`, CHAIR's `synonyms`, or the extra caption `metrics`.
    """
    distributed.join()
    if benchmark.lower() == RETRIEVAL:
        if any(
            [
                wrong_knowledge,
                compare,
                output,
                plot,
                images,
                features,
                prompt,
                max_new_tokens,
                *scoring.values(),
            ]
        ):
            raise InputError(
                "retrieval takes a model, knowledge, a dataset, a split and a limit; leave out the rest"
            )
        return _retrieval(model, processor, knowledge, dataset, split, limit)
    chosen = get_benchmark(benchmark, **scoring)
    _check_plot(plot, compare, "--compare")
    if prompt and ("{question}" in prompt) != (chosen.unit == "questions"):
        raise InputError(
            "a prompt has {question} in it just when the benchmark asks questions; mend --prompt"
        )
    if min(number for number in (limit, max_new_tokens, batch_size) if number is not None) < 1:
        raise InputError("limit, max_new_tokens and batch_size must be positive; leave out any that is not")
    items, found = chosen.read(dataset, split)
    source = str(dataset or chosen.hub_id)
    items = _with_photos_in(Path(images), items) if images else items
    if not features and not any(item.photo for item in items):
        raise InputError(
            f"found no photo of {source}, such as {items[0].image}; give their folder with --images"
        )

    model, processor, names = _load(model, processor, knowledge)
    if chosen.unit == "questions":
        check_answers_questions(model)
    # A captioner takes no instruction, and has its own length and beams.
    is_kaug = model.config.model_type == "kaug"
    asked = None if prompt == OWN else prompt or (chosen.prompt if is_kaug else None)
    answerer = Answerer(
        model, processor, max_new_tokens or (chosen.new_tokens if is_kaug else None), features
    )
    conditions = (
        [ON, OFF, *[WRONG] * (wrong_knowledge is not False)]
        if compare
        else [WRONG if wrong_knowledge else ON]
    )
    answerer.check(conditions)
    due = _due(chosen, items, answerer.needs_photos, limit)
    for member in answerer.members:
        refuse_leak(
            member.knowledge,
            {item.image: item.truth if isinstance(item.truth, list) else None for item in due},
        )
        if found == "train" and not split:
            refuse_training_photos(member.name_or_path, source)

    changes = {"prompt": (prompt, chosen.prompt), "token limit": (max_new_tokens, chosen.new_tokens)}
    settings = {
        "benchmark": chosen.name,
        **names,
        **answerer.describe(),
        "prompt": asked or getattr(processor, "caption_prompt", None),
        "dataset": source,
        "split": found,
        "dataset_fingerprint": fingerprint([(item.id, item.question) for item in items]),
        "expected": chosen.expected(Run(items, {})),
        "caveats": [
            f"not the benchmark's {what}"
            for what, (new, own) in changes.items()
            if own and new not in (None, own)
        ],
        "version": version("kaug_hf"),
    }
    folder = Path(output).expanduser() if output else None
    journals = {
        condition: Journal(
            folder / condition if folder and compare else folder,
            settings
            | {"wrong_knowledge": condition == WRONG}
            | ({"knowledge": "none", "store": None} if condition == OFF else {}),
        )
        for condition in conditions
    }
    prompted = [(item, asked and chosen.ask(item, asked)) for item in due]
    rows, unreadable = Generation(answerer, prompted, journals).run(batch_size)

    result = None
    if not distributed.rank():
        runs = {name: _finish(chosen, journals[name], items, rows[name], unreadable) for name in conditions}
        result = _compare(chosen, runs, OFF, plot) if compare else runs[conditions[0]].result
        if compare and folder and not any(journals[name].has_more(rows[name]) for name in conditions):
            write_json(folder / "comparison.json", result)
        _tidy(list(journals.values()), list(runs.values()))
    return distributed.gather(result)[0] or {}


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
    _check_plot(plot, against is not None, "--against")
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
    return _compare(chosen, runs, str(paths[1]), plot) if against else runs[str(paths[0])].result


def _retrieval(
    model: Any,
    processor: Any,
    knowledge: Any,
    dataset: str | Path | None,
    split: str | None,
    limit: int | None,
) -> dict[str, Any]:
    """It ranks every caption for every photo, so there are no answers to keep or to resample."""
    items, found = get_benchmark("captions").read(dataset, split)
    assert dataset
    if not (rows := load_captions(dataset, make_validation=found == "validation").get(found)):
        raise InputError(
            f"found no photo of {dataset}, such as {items[0].image}; put them beside the captions"
        )
    model, processor, names = _load(model, processor, knowledge)
    refuse_leak(getattr(model, "knowledge", None), {item.image: item.truth for item in items})
    if found == "train" and not split:
        refuse_training_photos(model.name_or_path, dataset)
    scores, count = evaluate_retrieval(model, processor, rows, limit), min(len(rows), limit or len(rows))
    return {
        **scores,
        **{"images": count, "expected": len(items), "ungraded": 0, "partial": count < len(items)},
        **{"benchmark": RETRIEVAL, "parser": None, **dict.fromkeys(RECORDED), **names},
        **Answerer(model, processor, None).describe(),
        **{
            "decoding": None,
            "dataset": str(dataset),
            "split": found,
            "version": version("kaug_hf"),
            "caveats": [],
        },
    }


def _check_plot(plot: str | Path | None, compares: bool, option: str) -> None:
    if plot and not compares:
        raise InputError(f"a plot shows a comparison; add {option}")
    if plot:
        comparison.check_plot(Path(plot))


def _compare(
    benchmark: Benchmark, runs: dict[str, Scored], baseline: str, plot: str | Path | None
) -> dict[str, Any]:
    result = comparison.compare(benchmark, runs, baseline)
    if plot:
        comparison.save_plot(result, benchmark, Path(plot))
    return result


def _load(model: Any, processor: Any, knowledge: Any) -> tuple[Any, Any, dict[str, str]]:
    """Also returns what the result calls the model and the knowledge."""
    if hasattr(model, "generate") or processor is not None:
        if (
            processor is None
            or not (hasattr(model, "knowledge") or hasattr(model, "members"))
            or knowledge != OWN
        ):
            raise InputError("pass a loaded kaug_hf model with its processor, and use its set_knowledge()")
        return model, processor, {"model": model.name_or_path or type(model).__name__, "knowledge": OWN}
    names = model if isinstance(model, list | tuple) else [model or DEFAULT_HOST]
    return *load(model, knowledge), {
        "model": " + ".join(map(str, names)),
        "knowledge": str(knowledge or "none"),
    }


def _with_photos_in(folder: Path, items: list[Item]) -> list[Item]:
    """By path within the folder, or else by a file name that only one photo there has."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; give --images the folder that holds the photos")
    named: dict[str, Path | None] = {}
    for path in walk_images(folder):
        named[path.name] = None if path.name in named else path

    def find(item: Item) -> Path | None:
        places = (photo_in(folder / inner, item.image)[1] for inner in (*item.groups, ""))
        return next(filter(None, places), named.get(Path(item.image).name))

    return [replace(item, photo=find(item)) for item in items]


def _due(benchmark: Benchmark, items: list[Item], needs_photos: bool, limit: int | None) -> list[Item]:
    if needs_photos and (missing := [item for item in items if not item.photo]):
        if len(missing) == len(items):
            raise InputError(f"found no photo, such as {missing[0].image}; give their folder with --images")
        logger.warning("%d of %d items have no photo, such as %s", len(missing), len(items), missing[0].image)
        items = [item for item in items if item.photo]
    first = set(list(dict.fromkeys(map(benchmark.resampled, items)))[:limit])
    return [item for item in items if benchmark.resampled(item) in first]


def _finish(
    benchmark: Benchmark, journal: Journal, items: list[Item], rows: dict[str, Any], unreadable: int
) -> Scored:
    """Score what this call covered. A smaller rerun takes nothing away from the folder."""
    whole = journal.close(items, rows)
    (journal.folder / SUBMISSION).mkdir(exist_ok=True)
    benchmark.export(whole, journal.folder / SUBMISSION)
    run = Run(
        items,
        {name: row["prediction"] for name, row in rows.items()},
        whole.record | {"unreadable_photos": unreadable},
        {name: replies for name, replies in whole.grades.items() if name in rows},
    )
    scored = score_run(benchmark, run)
    if run.grades:
        journal.save_grades(run)
    if not journal.has_more(rows):
        write_json(journal.folder / RESULT, scored.result)
    return scored


def _tidy(journals: list[Journal], runs: list[Scored]) -> None:
    """Predictions that nobody asked to keep go once they have all been scored."""
    for journal, scored in zip(journals, runs, strict=True):
        if scored.result["ungraded"]:
            logger.warning(
                "%d answers are ungraded; they are kept in %s", scored.result["ungraded"], journal.folder
            )
        elif not any(one.result["ungraded"] or one.result["unreadable_photos"] for one in runs):
            journal.discard()
