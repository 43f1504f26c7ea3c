"""Time every feature through each interface, beside its peers. docs/performance.md explains the table.

    python benchmarks/speed FLICKR8K CHECKPOINT...

Each row runs in processes of its own. Use an idle machine.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, NamedTuple

import typer
from cases import Case, all_cases
from inputs import Inputs

COLUMNS = (
    "Work", "Interface", "Input", "Start-up, s", "Items/s", "With start-up", "Peak, MB",
    "Tenfold: time", "memory", "Against the peer",
)  # fmt: skip


class Run(NamedTuple):
    seconds: float
    megabytes: float


def spawn(arguments: list[str], scratch: Path) -> tuple[Run, str]:
    """A new Python process's wall time and peak memory, and what it printed."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        job = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, stdout=subprocess.PIPE, stderr=errors
        )
        printed = job.stdout.read().decode()
        _, status, usage = os.wait4(job.pid, 0)
        run, job.returncode = Run(time.perf_counter() - start, usage.ru_maxrss / 1024), status
        if status:
            errors.seek(0)
            sys.exit(f"{' '.join(arguments)} failed:\n{errors.read()[-2000:]}")
    return run, printed


def measure(case: Case, paths: list[Path], scratch: Path) -> list[Run]:
    """For each input, the time from a cold process to its result."""
    if case.interface == "command":
        commands = ([word.format(input=path) for word in case.call] for path in paths)
        return [spawn(["-m", "kaug_hf", *command], scratch)[0] for command in commands]
    task = json.dumps([time.time(), case.call, list(map(str, paths))])
    printed = spawn([str(Path(__file__).with_name("worker.py")), task], scratch)[1]
    return [Run(*run) for run in json.loads(printed.splitlines()[-1])]


def figures(case: Case, runs: list[Run]) -> tuple[float, float, list[str]]:
    """The steady rate, the rate with start-up, and the table's cells from start-up to growth."""
    first, last = runs[0], runs[-1]
    whole = case.sizes[-1] / last.seconds
    if len(runs) == 1:
        return whole, whole, [f"{first.seconds:.1f}", "", "", f"{first.megabytes:,.0f}", "", ""]
    (_, small, large), middle = case.sizes, runs[1]
    steady = (large - small) / (last.seconds - middle.seconds)
    growth = [f"{last.seconds / middle.seconds:.1f}×", f"{last.megabytes / middle.megabytes:.2f}×"]
    rates = [f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}" for rate in (steady, whole)]
    return steady, whole, [f"{first.seconds:.1f}", *rates, f"{last.megabytes:,.0f}", *growth]


def main(
    flickr8k: Annotated[Path, typer.Argument(help="Flickr8k's folder, from which the inputs are made.")],
    checkpoints: Annotated[list[Path], typer.Argument(help="A trained captioner of each family to time.")],
    only: Annotated[str, typer.Option(help="A pattern for rows, such as 'HAAV.*command'.")] = "",
    seed: Annotated[int, typer.Option(help="Draws the inputs.")] = 0,
) -> None:
    cases = all_cases([folder.resolve() for folder in checkpoints])
    chosen = [case for case in cases if re.search(only, f"{case.work} {case.interface} {case.kind}")]
    peers = {name for case in chosen for name in case.peers}
    print(f"| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}")
    rates: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs(flickr8k.resolve(), Path(scratch), seed)
        for case in (case for case in cases if case in chosen or case.work in peers):
            runs = measure(case, [inputs.make(case.kind, size) for size in case.sizes], Path(scratch))
            steady, whole, cells = figures(case, runs)
            rates[case.work] = steady
            # A command pays for its start-up, and its peer does not.
            own = whole if case.interface == "command" else steady
            ratios = ", ".join(f"{own / rates[name]:.1f}× {name}" for name in case.peers)
            row = [case.work, case.interface, f"{case.sizes[-1]:,} × {case.kind}", *cells, ratios]
            print(f"| {' | '.join(row)} |", flush=True)
    if re.search(only, "HAAV paper size"):
        print(flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name("paper_size.py")], check=True)


if __name__ == "__main__":
    typer.run(main)
