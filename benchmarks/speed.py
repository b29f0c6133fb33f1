"""Time and peak memory of every command and library call, as Markdown tables (docs/speed.md).

    python benchmarks/speed.py [ROW ...] [--clones CLONE ...] [--data DATA] [--out FILE]

Each row runs in a fresh process, on a small input and on one ten times as large. A ROW chooses
those whose names begin with it. The first of `--clones` runs every row that needs a clone, the
second the main ones, and any other those with a target for its dynamics. They must have discrete
actions and a built-in world, and `--data` holds episodes of 250 steps or more that none of them was
trained on. Exits with 1 if a row fails.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, NamedTuple

import timing
from rows import clones, data, training
from rows.baselines import BASELINES
from rows.row import GROWTH, Given, Row, Targets

ROWS = {row.name: row for module in (data, training, clones) for row in module.ROWS}
MARK = "<!-- benchmarks/speed.py -->\n"
HEADER = (
    "Row", "Larger input", "First, s", "Small, s", "Larger, s",
    "Peak MB", "A second", "Times the baseline", "Targets",
)  # fmt: skip


class Timing(NamedTuple):
    amount: int
    seconds: float
    peak_mb: float
    ended: float


def measure(name: str, given: Given) -> list[Timing]:
    """The first call, a small one and a larger one."""
    row = ROWS[name]
    prepare = row.setup(given)
    timings = []
    for size in [row.small] * (0 if row.fixed else 1 if row.slow else 2) + [row.small * GROWTH]:
        work = prepare(size)
        start = timing.now()
        result = work.run()
        end = timing.now()
        seconds = result if work.times_itself else end - start
        timings.append(Timing(work.amount, seconds, timing.peak_mb(), end))
    return timings


def apart() -> ProcessPoolExecutor:
    """A new process. This one stays small, as a child's peak starts at its parent's."""
    return ProcessPoolExecutor(1, get_context("spawn"))


def fresh(call: Callable[..., Any], *arguments: Any) -> Any:
    with apart() as pool:
        return pool.submit(call, *arguments).result()


def line(row: Row, targets: Targets, given: Given, baseline: Callable[[str], float]) -> list[str]:
    """The cells that follow the row's name."""
    if row.needs and not (given.inputs / row.needs).exists():
        fresh(data.INPUTS[row.needs], given.inputs / row.needs)
    began = 0 if timing.BUSY in os.environ else timing.now()
    timings = fresh(measure, row.name, given)
    first_s, (small, large) = timings[0].ended - began, (timings * 2)[-2:]
    rate = large.amount / large.seconds
    ratios = {name: rate / baseline(name) for name in row.baselines}
    goals = {f"≥ {n:g} × {name}": ratios[name] >= n for name, n in targets.ratios.items()}
    if targets.least_rate:
        goals[f"≥ {number(targets.least_rate)} a second"] = rate >= targets.least_rate
    if targets.most_ms:
        goals[f"≤ {number(targets.most_ms)} ms each"] = 1000 / rate <= targets.most_ms
    if targets.most_first_s:
        goals[f"first in ≤ {targets.most_first_s:g} s"] = first_s <= targets.most_first_s
    if targets.most_mb:
        goals[f"≤ {number(targets.most_mb)} MB"] = large.peak_mb <= targets.most_mb
    return [
        f"{large.amount:,} {row.unit}",
        *map(number, (first_s, small.seconds, large.seconds)),
        f"{small.peak_mb:,.0f} / {large.peak_mb:,.0f}",
        number(rate),
        "; ".join(f"{number(ratio)} × {name}" for name, ratio in ratios.items()),
        "; ".join(f"{goal}: {'met' if met else '**missed**'}" for goal, met in goals.items()),
    ]


def number(value: float) -> str:
    """Three digits, without an exponent."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:.6f}".rstrip("0").rstrip(".")


def chosen(
    options: argparse.Namespace, dynamics: dict[Path, str]
) -> Iterator[tuple[Row, Path | None]]:
    for name, row in ROWS.items():
        if name.startswith(tuple(options.rows or [""])) and (options.data or not row.needs_data):
            if not row.clones:
                yield row, None
            for place, clone in enumerate(options.clones):
                if place < row.clones or dynamics.get(clone) in row.by_dynamics:
                    yield row, clone


def tables(options: argparse.Namespace, failed: list[str]) -> Iterator[str]:
    """The lines of Markdown, each as soon as it is measured."""
    start, rates = time.monotonic(), {}
    with TemporaryDirectory() as inputs, apart() as others:

        def baseline(name: str) -> float:
            if name not in rates:
                rates[name] = others.submit(BASELINES[name].rate, Path(inputs)).result()
            return rates[name]

        kinds = {path: others.submit(clones.describe, path).result() for path in options.clones}
        yield from map(cells, (HEADER, ["---"] * len(HEADER)))
        for row, clone in chosen(options, {path: kind[1] for path, kind in kinds.items()}):
            kind, dynamics = kinds.get(clone, ("", ""))
            name = f"{row.name} ({kind})" if kind else row.name
            targets = row.by_dynamics.get(dynamics, row.targets)
            with TemporaryDirectory() as scratch:
                given = Given(Path(inputs), partial(mkdtemp, dir=scratch), clone, options.data)
                try:
                    yield cells([name, *line(row, targets, given, baseline)])
                except Exception as error:  # one row must not cost the whole table
                    failed.append(name)
                    yield cells([name, f"**failed**: {error!r}"])
    yield from ("", cells(["Baseline", "What it counts", "A second"]), cells(["---"] * 3))
    yield from (cells([name, BASELINES[name].meaning, number(rates[name])]) for name in rates)
    clock = "core-seconds on one thread" if options.busy else f"wall time on {os.cpu_count()} cores"
    yield from ("", f"Times are {clock}. The run took {(time.monotonic() - start) / 60:.1f} min.")


def cells(texts: Any) -> str:
    return f"| {' | '.join(texts)} |"


def main() -> None:
    names = "Rows: " + "; ".join(ROWS)
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=names, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW")
    parser.add_argument("--clones", nargs="*", type=Path, default=[], metavar="CLONE")
    parser.add_argument("--data", type=Path)
    parser.add_argument(
        "--out", type=Path, help="a Markdown file, in which an earlier run's tables are replaced"
    )
    parser.add_argument(
        "--busy", action="store_true", help="the machine has other work: one thread, core-seconds"
    )
    options = parser.parse_args()
    if not any(chosen(options, {})):
        parser.error(f"that leaves no row; some need --clones and --data. {names}")
    if options.busy:
        limits = ("OMP", "MKL", "OPENBLAS", "NUMBA")
        os.environ |= {timing.BUSY: "1"} | {f"{name}_NUM_THREADS": "1" for name in limits}

    lines, failed = [], []
    for text in tables(options, failed):
        print(text, flush=True)
        lines.append(text)
    if options.out:
        write(options.out, "\n".join(lines))
    sys.exit(bool(failed))


def write(path: Path, text: str) -> None:
    """Replace what stands between the file's two marks, or else add it to the file."""
    before, *rest = (path.read_text("utf-8") if path.exists() else "").split(MARK)
    path.write_text(MARK.join([before, f"\n{text}\n\n", "".join(rest[1:])]), "utf-8")


if __name__ == "__main__":
    main()
