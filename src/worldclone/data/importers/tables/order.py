"""A table's rows in the order in which they happened, and where one does not follow on the last."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from worldclone.data.errors import InputError
from worldclone.data.importers.media import LAST_NUMBER
from worldclone.data.importers.tables import titles
from worldclone.data.importers.tables.cells import moment, number
from worldclone.data.importers.tables.columns import titled
from worldclone.data.importers.tables.text import Row, Table
from worldclone.data.importers.take import Cut
from worldclone.data.importers.timeline import Times, pauses

MISSING = "missing rows"
DATED_NAME = re.compile(r"(\d{4})\D(\d\d)\D(\d\d)\D(\d\d)\D(\d\d)\D(\d\d)\D(\d{3,6})\D*$")
EPOCHS_S = (3e8, 5e9)
"""Times since 1970 that a log may have. Their size gives away their unit."""


@dataclass(frozen=True, eq=False)
class Ordered:
    rows: list[Row]
    times: Times | None
    cuts: list[Cut]
    used: list[int]
    """The columns that gave all this."""


def put_in_order(
    table: Table, picture: int | None, actions: Sequence[int], counter: int | None = None
) -> Ordered:
    """By the counter, else the time, else the numbers in the pictures' names, else as written."""
    taken = {picture, *actions}

    def first(found: list[int], parse: Callable[[str], float | None]) -> int | None:
        """A column of which nothing can be read is not what its title suggests."""
        free = (at for at in found if at not in taken)
        return next((at for at in free if any(parse(r(at)) is not None for r in table.rows)), None)

    counter = first(titled(table, titles.COUNTER) if counter is None else [counter], number)
    clock = first(titled(table, titles.TIME), _time)
    if counter is None and clock is None and picture is None:  # times that cannot be read
        clock = first(titled(table, titles.TIME), lambda cell: len(cell) or None)
    episode = first(titled(table, titles.EPISODE), lambda cell: len(cell) or None)
    used = [at for at in (episode, counter, clock) if at is not None]
    labels = [row(episode) if episode is not None else "" for row in table.rows]
    counts = None if counter is None else _column(table, counter, number)
    times = None
    if clock is not None:
        times = _in_seconds(_column(table, clock, _time), table.header[clock])
    elif counts is None and picture is not None:
        labels, counts, times = _from_names(table, picture, labels)
    codes: dict[str, int] = {}
    groups = _filled(
        [
            None if row.fault and not label else codes.setdefault(label, len(codes))
            for row, label in zip(table.rows, labels, strict=True)
        ]
    )
    step = None if counts is None else _step(counts, groups)
    if counts is not None and step is None and times is None:  # rounded times, not a count
        times, counts = _in_seconds(counts, ""), None

    if counts is not None:
        order = np.lexsort((counts, groups))
    elif times is not None:
        order = _by_time(table, times, groups, trusted=picture is not None)
    else:
        order = np.argsort(groups, kind="stable")
    rows = [table.rows[at] for at in order]
    times = None if times is None else times[order]
    causes = dict.fromkeys((np.flatnonzero(np.diff(groups[order])) + 1).tolist(), "a new episode")
    if counts is not None and step is not None:
        causes = _miscounted(table, rows, counts[order], step, causes) | causes
    cuts = [Cut(at, cause, rows[at].place) for at, cause in causes.items()]
    if times is not None:
        cuts += [cut for cut in pauses(times, lambda at: rows[at].place) if cut.frame not in causes]
    return Ordered(rows, times, sorted(cuts), used)


def _time(cell: str) -> float | None:
    return moment(cell) if (value := number(cell)) is None else value


def _column(table: Table, column: int, parse: Callable[[str], float | None]) -> Times:
    values = [parse(row(column)) for row in table.rows]
    for row, value in zip(table.rows, values, strict=True):
        if not row.fault and (value is None or np.isinf(value)):
            raise table.refusal(
                row,
                f"its {table.header[column]} is {row(column)!r}, not a number"
                + " or an ISO date" * (parse is _time),
                "Mend the cell, or rename the column to have it ignored.",
            )
    return _filled(values)


def _filled(values: Sequence[float | None]) -> Times:
    """A damaged row stays beside the one before it."""
    array = np.array(values, float)
    known = np.isfinite(array)
    return array[np.maximum.accumulate(np.where(known, np.arange(len(array)), known.argmax()))]


def _in_seconds(times: Times, title: str) -> Times:
    unit = titles.UNITS_S.get(titles.title_of(title).rpartition("_")[2])
    fitting = (
        u for u in titles.UNITS_S.values() if EPOCHS_S[0] < np.median(times) * u < EPOCHS_S[1]
    )
    return (times - times.min()) * (unit or next(fitting, 1.0))


def _from_names(
    table: Table, picture: int, labels: list[str]
) -> tuple[list[str], Times | None, Times | None]:
    """Episode labels, counts and times. Names that differ in more than a number are two series."""
    names = [row(picture).rpartition(".")[0] for row in table.rows]
    sound = [not row.fault for row in table.rows]
    dates = [DATED_NAME.search(name) for name in names]
    times = [d and moment("{}-{}-{}T{}:{}:{}.{}".format(*d.groups())) for d in dates]
    if any(sound) and all(time for time, ok in zip(times, sound, strict=True) if ok):
        return labels, None, _in_seconds(_filled(times), "s")
    found = [LAST_NUMBER.search(name) for name in names]
    series = [
        f"{label} {name[: last.start(1)]} {name[last.end(1) :]}" if last else ""
        for label, name, last in zip(labels, names, found, strict=True)
    ]
    numbered = any(sound) and all(last for last, ok in zip(found, sound, strict=True) if ok)
    if not numbered or len(set(series)) > len(series) / 2:
        return labels, None, None
    return series, _filled([last and float(last[1]) for last in found]), None


def _step(counts: Times, groups: Times) -> float | None:
    """What a counter rises by. None if it does not rise evenly."""
    order = np.lexsort((counts, groups))
    gaps = np.diff(counts[order])[np.diff(groups[order]) == 0]
    gaps = gaps[gaps > 0]
    step = float(gaps.min()) if len(gaps) else 1.0
    even = not (counts % 1).any() and not (gaps % step).any()
    return step if even and 2 * np.sum(gaps == step) >= len(gaps) else None


def _miscounted(
    table: Table, rows: list[Row], counts: Times, step: float, starts: dict[int, str]
) -> dict[int, str]:
    gaps = np.diff(counts, prepend=counts[:1] - step)
    for at in np.flatnonzero(gaps == 0):
        if at not in starts and not (rows[at].fault or rows[at - 1].fault):
            raise table.refusal(
                rows[at],
                f"frame {counts[at]:.0f} comes twice",
                "Keep one row for each frame, and tell episodes apart by a column `episode`.",
            )
    return dict.fromkeys(np.flatnonzero(gaps > step).tolist(), MISSING)


def _by_time(table: Table, times: Times, groups: Times, trusted: bool) -> np.ndarray:
    """`trusted` rows name their pictures, so no order can pair them with the wrong ones."""
    together = np.diff(groups) == 0
    rises, falls = ((sign * np.diff(times)[together] > 0).sum() for sign in (1, -1))
    written = np.arange(len(times)) * (-1 if falls > rises else 1)
    order = np.lexsort((written, times, groups))
    disorder = min(rises, falls)
    # A row or a block that is out of place parts a few neighbours. Two walks that each begin at
    # zero would be shuffled into one another, and part nearly all.
    parted = np.sum(np.abs(np.diff(order)) != 1) - np.sum(~together)
    if parted > 4 * disorder:
        return np.lexsort((written, groups))
    if not trusted and 4 * disorder > len(times):
        low, high = np.percentile(np.diff(times[order]), (25, 75))
        if low <= high / 2:
            raise InputError(
                table.path,
                "its times neither rise, nor fall, nor lie evenly apart once they are sorted",
                "Add a column `frame` that numbers the rows. If they are durations, rename them.",
            )
    return order
