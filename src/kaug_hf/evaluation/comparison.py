"""Did knowledge help? Differences between runs on the same items, with paired bootstrap intervals."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kaug_hf.errors import InputError, require
from kaug_hf.evaluation.benchmark import ALL, Benchmark, Item
from kaug_hf.evaluation.results import Scored
from kaug_hf.metrics.counts import Scores

RESAMPLES = 2000
_INTERVAL = (2.5, 97.5)
_PLOT_FORMATS = (".png", ".svg", ".pdf")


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


def _shown(comparison: Mapping[str, Any], benchmark: Benchmark) -> list[tuple[str, str, dict[str, float]]]:
    return [
        (metric, name, metrics[metric])
        for metric in benchmark.headline
        for name, metrics in comparison["differences"].items()
        if metric in metrics
    ]


def _footnote(comparison: Mapping[str, Any], benchmark: Benchmark) -> str:
    extent = f"{comparison['paired']:,} {benchmark.unit}{', a partial run' * comparison['partial']}"
    return f"{benchmark.name}, {extent}. 95% paired bootstrap intervals."


def as_table(comparison: Mapping[str, Any], benchmark: Benchmark) -> str:
    """In Markdown."""
    if not (shown := _shown(comparison, benchmark)):
        return "Nothing is compared until every answer is graded."
    rows = [["metric", "run", "score", comparison["baseline"], "difference", "interval", "verdict"]]
    for metric, name, found in shown:
        verdict = "higher" if found["low"] > 0 else "lower" if found["high"] < 0 else "no clear difference"
        numbers = "{score:.2f}|{baseline:.2f}|{difference:+.2f}|{low:+.2f} to {high:+.2f}".format(**found)
        rows.append([metric, name, *numbers.split("|"), verdict])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]
    return "\n".join([*lines, "", _footnote(comparison, benchmark)])


def check_plot(path: Path) -> None:
    require("matplotlib", "plot")
    if path.suffix.lower() not in _PLOT_FORMATS:
        raise InputError(f"cannot plot to {path}; give a name that ends in {', '.join(_PLOT_FORMATS)}")


def save_plot(comparison: Mapping[str, Any], benchmark: Benchmark, path: Path) -> None:
    if not (shown := _shown(comparison, benchmark)):
        return
    figure = require("matplotlib.figure", "plot").Figure((7, 1.3 + 0.4 * len(shown)), layout="constrained")
    axes, names = figure.subplots(), list(comparison["differences"])
    axes.axvline(0, color="grey", linewidth=1)
    for line, (_, name, found) in enumerate(shown):
        axes.plot([found["low"], found["high"]], [line, line], "|-", color=f"C{names.index(name)}")
        axes.plot(found["difference"], line, "o", color=f"C{names.index(name)}")
    axes.set_yticks(range(len(shown)), [f"{metric}, {name}" for metric, name, _ in shown], parse_math=False)
    axes.set_ylim(len(shown) - 0.5, -0.5)
    axes.set_xlabel(f"Difference from {comparison['baseline']}", parse_math=False)
    axes.set_title(_footnote(comparison, benchmark), fontsize=10)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=150)
