"""Did knowledge help? Differences between runs on the same items, with paired bootstrap intervals."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kaug_hf.errors import InputError
from kaug_hf.evaluation.benchmark import ALL, Benchmark, Item
from kaug_hf.evaluation.results import Scored
from kaug_hf.metrics.counts import Scores

RESAMPLES = 2000
_INTERVAL = (2.5, 97.5)


def compare(benchmark: Benchmark, runs: Mapping[str, Scored], baseline: str) -> dict[str, Any]:
    """Each run less the baseline, over the items that all of them have a grade for."""
    items = [item for item in runs[baseline].run.items if all(item.id in one.counts for one in runs.values())]
    for name, one in runs.items():
        theirs = {item.id: item for item in one.run.items}
        if other := next((item for item in items if not _same(item, theirs[item.id])), None):
            raise InputError(
                f"{other.id} is another item in {name} than in {baseline}; compare runs on one dataset"
            )
    if not items and all(one.counts for one in runs.values()):
        raise InputError(f"the runs share no {benchmark.unit}; compare runs on one dataset")
    if len({(one.result["judge"], one.result["judge_prompt"]) for one in runs.values()}) > 1:
        raise InputError("the runs had different judges; grade both with one")
    # While a judge's work is unfinished, there is no final score to compare.
    is_final = not any("provisional" in one.result for one in runs.values())
    return {
        "baseline": baseline,
        "paired": len(items),
        "partial": any(len(items) < one.result["expected"] for one in runs.values()),
        "differences": _differences(benchmark, runs, baseline, items) if items and is_final else {},
        "runs": {name: one.result for name, one in runs.items()},
    }


def _same(one: Item, other: Item) -> bool:
    return one.is_like(other) and (None in (one.truth, other.truth) or one.truth == other.truth)


def _differences(
    benchmark: Benchmark, runs: Mapping[str, Scored], baseline: str, items: list[Item]
) -> dict[str, dict[str, dict[str, float]]]:
    units = {unit: place for place, unit in enumerate(dict.fromkeys(map(benchmark.resampled, items)))}
    strata = defaultdict(list)
    for (stratum, _), place in units.items():
        strata[stratum].append(place)
    # How often each unit is drawn. The first row is the sample itself.
    draws, rng = np.ones((1 + RESAMPLES, len(units))), np.random.default_rng(0)
    for places in strata.values():
        draws[1:, places] = rng.multinomial(len(places), np.full(len(places), 1 / len(places)), RESAMPLES)

    def resample(scored: Scored) -> list[Scores]:
        # CIDEr weighs words by the photos scored, so those must be the same for every run.
        counts = scored.counts if scored.run.grades else benchmark.count(replace(scored.run, items=items))
        columns: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(len(units)))
        for item in items:
            for group in (ALL, *item.groups):
                for name, count in counts[item.id].items():
                    columns[group, name][units[benchmark.resampled(item)]] += count
        return [
            benchmark.scores(_groups(columns, row))
            for row in (draws @ np.stack(list(columns.values()), 1)).tolist()
        ]

    samples = {name: resample(scored) for name, scored in runs.items()}
    differences: dict[str, dict[str, dict[str, float]]] = {}
    for name in [name for name in runs if name != baseline]:
        differences[name] = {}
        for metric in samples[baseline][0]:
            new, old = (
                np.array([one.get(metric) for one in samples[run]], float) for run in (name, baseline)
            )
            if np.isfinite(gain := new - old)[0]:
                low, high = np.nanpercentile(gain[1:], _INTERVAL)
                values = {
                    "score": new[0],
                    "baseline": old[0],
                    "difference": gain[0],
                    "low": low,
                    "high": high,
                }
                differences[name][metric] = {key: float(value) for key, value in values.items()}
    return differences


def _groups(columns: Mapping[tuple[str, str], Any], sums: list[float]) -> dict[str, Any]:
    groups: dict[str, Any] = defaultdict(Counter)
    for (group, name), value in zip(columns, sums, strict=True):
        if value or group == ALL:  # a group that was not drawn has no score
            groups[group][name] = value
    return groups
