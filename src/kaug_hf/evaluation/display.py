"""A comparison as a table or a plot."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kaug_hf.errors import InputError, require
from kaug_hf.evaluation.benchmark import Benchmark

_PLOT_FORMATS = (".png", ".svg", ".pdf")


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


def check_plot(path: str | Path, compares: bool, option: str) -> None:
    """`option` is the one that asks for a comparison."""
    if not compares:
        raise InputError(f"a plot shows a comparison; add {option}")
    require("matplotlib", "plot")
    if Path(path).suffix.lower() not in _PLOT_FORMATS:
        raise InputError(f"cannot plot to {path}; give a name that ends in {', '.join(_PLOT_FORMATS)}")


def save_plot(comparison: Mapping[str, Any], benchmark: Benchmark, path: str | Path) -> None:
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
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=150)
