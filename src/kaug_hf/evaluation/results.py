"""From a run's answers to its result: the scores, and all that a reader needs to trust them."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from kaug_hf.errors import InputError
from kaug_hf.evaluation.benchmark import ALL, Benchmark, Run
from kaug_hf.metrics.counts import Counts, total

logger = logging.getLogger(__name__)

RECORDED = ("model", "knowledge", "store", "prompt", "judge", "judge_prompt")  # None where unknown or unused


@dataclass(frozen=True)
class Scored:
    run: Run
    counts: dict[str, Counts]
    result: dict[str, Any]


def score_run(benchmark: Benchmark, run: Run) -> Scored:
    if not run.answered:
        raise InputError("there is no answer to score; check the files")
    counts = benchmark.count(run)
    members = defaultdict(list)
    for item in run.items:
        for group in (ALL, *item.groups) if item.id in counts else ():
            members[group].append(counts[item.id])
    sums = {group: total(group_counts) for group, group_counts in members.items()}
    scores = benchmark.scores(sums) if counts else dict.fromkeys(benchmark.headline)
    if (ungraded := len(run.answered) - len(counts)) and counts and run.record.get("judge_prompt"):
        # The judge may fail most on the worst answers, and a rerun can finish the job.
        scores = dict.fromkeys(scores) | {"provisional": scores}
    described = benchmark.describe(run)
    record = dict(run.record)
    expected = max(benchmark.expected(run), record.pop("expected", 0))
    caveats = [*record.pop("caveats", ()), *described.pop("caveats", ())]
    if benchmark.size and len(run.items) > benchmark.size:
        caveats.append(f"{len(run.items):,} {benchmark.unit}, where the official set has {benchmark.size:,}")
    if len(run.answered) < expected:
        logger.warning("Scoring %d of the %d %s: a partial run", len(run.answered), expected, benchmark.unit)
    result = {
        **scores,
        **{name: round(sums[ALL][name]) for name in benchmark.tallies},
        **described,
        benchmark.unit: len(counts),
        "expected": expected,
        "ungraded": ungraded,
        "partial": len(counts) < expected,
        "benchmark": benchmark.name,
        "parser": benchmark.parser,
        **dict.fromkeys(RECORDED),
        **record,
        "caveats": caveats,
    }
    return Scored(run, counts, result)
