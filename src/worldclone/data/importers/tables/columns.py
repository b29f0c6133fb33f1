"""What each column of a table is for, and the actions in its action columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from shlex import quote
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldclone.data.errors import InputError
from worldclone.data.files import natural
from worldclone.data.importers.tables import titles
from worldclone.data.importers.tables.cells import SPREADSHEET_ERROR, TRUTHS, folded, numbers
from worldclone.data.importers.tables.text import Row, Table, names_picture
from worldclone.data.importers.tables.titles import title_of

GLANCE_ROWS = 100
NAMED_COLUMNS = 30
NO_KEY = "none"


def titled(table: Table, kind: re.Pattern[str]) -> list[int]:
    return [at for at, cell in enumerate(table.header) if kind.fullmatch(title_of(cell))]


def picture_columns(table: Table) -> list[int]:
    rows = table.rows[:: 1 + len(table.rows) // GLANCE_ROWS]
    return [at for at in range(len(table.header)) if any(names_picture(row(at)) for row in rows)]


def action_columns(table: Table, asked: Sequence[str] | None) -> list[int]:
    """Those that were asked for, or else those that the one rule finds (docs/importing.md).

    The candidates are the columns whose titles begin with "action". Without any, they are all that
    hold neither bookkeeping nor pictures. Either one of them is the whole action and none a part,
    or every one is a part. Anything else is unclear.
    """
    if asked is not None:
        return [_find(table, name) for name in asked]
    pictures = picture_columns(table)
    names = {at: title_of(cell) for at, cell in enumerate(table.header) if at not in pictures}
    candidates = [at for at, name in names.items() if titles.PREFIX.match(name) or name == "act"]
    candidates = candidates or [at for at, n in names.items() if n and not titles.is_bookkeeping(n)]
    whole = [at for at in candidates if titles.WHOLE.fullmatch(names[at])]
    parts = [at for at in candidates if titles.is_part(names[at])]
    distinct = len({names[at] for at in candidates}) == len(candidates)
    if distinct and whole and not parts:
        return [min(whole, key=lambda at: (len(names[at]), names[at]))]
    if distinct and parts and parts == candidates:
        # By title, so that files with their columns in another order give the same vectors.
        return sorted(parts, key=lambda at: natural(names[at]))
    example = (
        quote(",".join(table.header[at] for at in whole[:1] or parts)) if whole + parts else ""
    )
    raise InputError(
        table.path,
        f"it is unclear which of its columns ({listed(table.header)}) hold the action",
        f"Name them with --columns, such as --columns {example or 'NAME,NAME'}.",
    )


def listed(header: Sequence[str]) -> str:
    cells = [cell for cell in header if cell]
    return ", ".join(cells[:NAMED_COLUMNS]) + ", …" * (len(cells) > NAMED_COLUMNS)


def _find(table: Table, name: str) -> int:
    found = [at for at, cell in enumerate(table.header) if cell == name] or [
        at for at, cell in enumerate(table.header) if title_of(cell) == title_of(name)
    ]
    if len(found) != 1:
        raise InputError(
            table.path,
            f"it has {len(found) or 'no'} columns named {name!r}",
            f"Give each column its own title, and choose --columns from {listed(table.header)}.",
        )
    return found[0]


@dataclass(frozen=True, eq=False)
class Values:
    actions: NDArray[Any]
    """(rows, K) of numbers or (rows, 1) of names, with NaN or an empty name where blank."""
    parts: tuple[str, ...] = ()
    """The titles of a vector's parts, where each has a column."""


def read_values(table: Table, rows: Sequence[Row], columns: Sequence[int]) -> Values:
    names = [titles.unprefixed(title_of(table.header[at])) for at in columns]
    if len(columns) == 1 and not titles.is_part(title_of(table.header[columns[0]])):
        return Values(_whole(table, rows, columns[0]))
    values = np.hstack([_part(table, rows, at) for at in columns])
    blank = np.isnan(values)
    if all(map(titles.KEY.fullmatch, names)) and np.isin(values[~blank], (0, 1)).all():
        keys = np.array(names)
        held = ["+".join(sorted(keys[row == 1])) or NO_KEY for row in values]
        return Values(np.where(blank.any(1), "", np.array(held, str))[:, None])
    return Values(values, tuple(names) if len(names) == values.shape[1] else ())


def _whole(table: Table, rows: Sequence[Row], column: int) -> NDArray[Any]:
    """Numbers, vectors or names, but one kind."""
    values = [numbers(row(column)) for row in rows]
    numeric = [row for row, value in zip(rows, values, strict=True) if value]
    named = [row for row, value in zip(rows, values, strict=True) if row(column) and not value]
    for row in named:
        if SPREADSHEET_ERROR.fullmatch(row(column)) or min(folded(row(column)), default="") < " ":
            raise table.refusal(row, f"{row(column)!r} is not an action", "Mend the cell.")
    if numeric and named:
        odd = min(named, numeric, key=len)
        raise table.refusal(
            odd[0],
            f"the action {odd[0](column)!r} stands among {'numbers' if odd is named else 'names'}",
            "Write every action as a number, or every one as a name.",
        )
    if named:
        return np.array([folded(row(column)) for row in rows])[:, None]
    return _stacked(table, rows, values)


def _part(table: Table, rows: Sequence[Row], column: int) -> NDArray[np.float64]:
    values = []
    for row in rows:
        cell = row(column)
        values.append([TRUTHS[cell.lower()]] if cell.lower() in TRUTHS else numbers(cell))
        if cell and not values[-1]:
            raise table.refusal(
                row,
                f"its {table.header[column]} is {cell!r}, not a number",
                "Mend the cell, or name other --columns.",
            )
    return _stacked(table, rows, values)


def _stacked(
    table: Table, rows: Sequence[Row], values: Sequence[list[float] | None]
) -> NDArray[np.float64]:
    width = next((len(value) for value in values if value), 1)
    for row, value in zip(rows, values, strict=True):
        if value and len(value) != width:
            raise table.refusal(
                row,
                f"its action has {len(value)} numbers, and earlier ones {width}",
                "Give every action as many.",
            )
    return np.array([value or [np.nan] * width for value in values]).reshape(len(rows), width)
