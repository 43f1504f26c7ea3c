"""Running a model on a benchmark."""

import logging
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from kaug_hf import distributed
from kaug_hf.errors import InputError
from kaug_hf.evaluation import comparison
from kaug_hf.evaluation.answering import OFF, ON, WRONG, Answerer, load_named
from kaug_hf.evaluation.benchmark import Benchmark, Item, Run, write_json
from kaug_hf.evaluation.benchmarks import RETRIEVAL, get_benchmark
from kaug_hf.evaluation.display import check_plot, save_plot
from kaug_hf.evaluation.generating import Generation
from kaug_hf.evaluation.journal import RESULT, SUBMISSION, Journal, fingerprint
from kaug_hf.evaluation.leaks import refuse_leak, refuse_training_photos
from kaug_hf.evaluation.results import Scored, score_run
from kaug_hf.evaluation.retrieval import run_retrieval
from kaug_hf.evaluation.selection import due_items, with_photos_in
from kaug_hf.inference.generation import BATCH_SIZE, check_answers_questions
from kaug_hf.inference.loading import OWN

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
        unused = (wrong_knowledge, compare, output, plot, images, features, prompt, max_new_tokens)
        if any(unused) or any(scoring.values()):
            raise InputError(
                "retrieval takes a model, knowledge, a dataset, a split and a limit; leave out the rest"
            )
        return run_retrieval(model, processor, knowledge, dataset, split, limit)
    chosen = get_benchmark(benchmark, **scoring)
    if plot:
        check_plot(plot, compare, "--compare")
    if prompt and ("{question}" in prompt) != (chosen.unit == "questions"):
        raise InputError(
            "a prompt has {question} in it just when the benchmark asks questions; mend --prompt"
        )
    if min(number for number in (limit, max_new_tokens, batch_size) if number is not None) < 1:
        raise InputError("limit, max_new_tokens and batch_size must be positive; leave out any that is not")
    items, found = chosen.read(dataset, split)
    source = str(dataset or chosen.hub_id)
    items = with_photos_in(Path(images), items) if images else items
    if not features and not any(item.photo for item in items):
        raise InputError(
            f"found no photo of {source}, such as {items[0].image}; give their folder with --images"
        )

    model, processor, names = load_named(model, processor, knowledge)
    if chosen.unit == "questions":
        check_answers_questions(model)
    # A captioner takes no instruction, and has its own length and beams.
    is_kaug = model.config.model_type == "kaug"
    asked = None if prompt == OWN else prompt or (chosen.prompt if is_kaug else None)
    answerer = Answerer(
        model, processor, max_new_tokens or (chosen.new_tokens if is_kaug else None), features, compare
    )
    conditions = [WRONG if wrong_knowledge else ON]
    if compare:
        conditions = [ON, OFF] if wrong_knowledge is False else [ON, OFF, WRONG]
    answerer.check(conditions)
    due = due_items(chosen, items, answerer.needs_photos, limit)
    references = {item.image: item.truth if isinstance(item.truth, list) else None for item in due}
    for member in answerer.members:
        refuse_leak(member.knowledge, references)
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
        result = comparison.compare(chosen, runs, OFF) if compare else runs[conditions[0]].result
        if plot:
            save_plot(result, chosen, plot)
        if compare and folder and not any(journals[name].has_more(rows[name]) for name in conditions):
            write_json(folder / "comparison.json", result)
        _tidy(list(journals.values()), list(runs.values()))
    return distributed.gather(result)[0] or {}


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
