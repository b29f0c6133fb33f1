"""The actions in a CSV file, as people and spreadsheets save it."""

import csv
import re
from collections.abc import Iterator
from io import StringIO
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from worldclone.data.errors import InputError
from worldclone.data.files import natural, reading

MAX_BYTES = 64 << 20
SEPARATORS = ",;\t| "
HEADER_ROWS = 20
"""How far down the header may stand."""
ACTION_TITLES = ("action", "actions", "actionname", "actionid", "actionindex", "act")
COUNTER_TITLES = ("frame", "step", "frameindex", "frameid", "frameidx", "framenumber", "timestep")
BLANKS = ("", "nan", "na", "n/a", "#n/a", "null")
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|[+-]?inf")
SPREADSHEET_ERROR = re.compile(r"#[a-z/0]+[!?]")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def __call__(self, column: int) -> str:
        cell = self.cells[column] if column < len(self.cells) else ""
        return "" if cell in BLANKS else cell


def read_actions(path: Path) -> NDArray[Any]:
    """(rows, K) of numbers or of names, with NaN or an empty name where a cell is blank."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(path, f"it is larger than {MAX_BYTES >> 20} MiB", "Split the episode.")
    with reading(path, "CSV file in UTF-8"):
        text = normalize("NFKC", path.read_text(encoding="utf-8-sig")).replace("−", "-")
        header, rows = _table(path, text)
    columns = _action_columns(header.cells)
    # A header may come again: under the title "Actions", or where a logger was restarted.
    titles = {"action", "actions", _title(header.cells[columns[0]])}
    rows = [row for row in rows if _title(row(columns[0])) not in titles]
    for row in rows:
        if any(row.cells[len(header.cells) :]):
            raise InputError(
                f"{path}, line {row.line}",
                f"it has {len(row.cells)} cells under a header of {len(header.cells)}",
                "Put a cell that holds the separator in quotes.",
            )
    return _values(path, _in_order(path, header, rows), columns)


def _table(path: Path, text: str) -> tuple[Row, list[Row]]:
    """The header is the widest early row that names an action column, so a title is passed over."""
    headers = [
        (row, separator)
        for separator in SEPARATORS
        for row in islice(_rows(text, separator), HEADER_ROWS)
        if _action_columns(row.cells)
    ]
    # Spaces separate only where nothing else does: a title has many.
    headers = [found for found in headers if found[1] != " "] or headers
    if headers:
        header, separator = max(headers, key=lambda found: sum(map(bool, found[0].cells)))
        if len(header.cells) == 1:
            separator = ","
        return header, [row for row in _rows(text, separator) if row.line > header.line]
    rows = list(_rows(text, ","))
    if rows and _is_bare_column(rows):
        return Row(0, ["action"]), rows
    raise InputError(
        path,
        "it has no column named action" if rows else "it is empty",
        "Start it with a header such as: frame,action",
    )


def _rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(StringIO(text), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        row = Row(reader.line_num, [" ".join(cell.lower().split()) for cell in cells])
        marked = row(0).startswith("#") and not SPREADSHEET_ERROR.fullmatch(row(0))
        comment = marked and not _action_columns(row.cells)
        if any(row.cells) and not comment:
            yield row


def _is_bare_column(rows: list[Row]) -> bool:
    """A first cell that is a number, or that comes again, is no header."""
    first, *rest = (row(0) for row in rows)
    single = all(len(row.cells) == 1 and not re.search(r"[;| ]", row(0)) for row in rows)
    return single and bool(NUMBER.fullmatch(first) or first in rest)


def _title(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell)


def _action_columns(cells: list[str]) -> list[int]:
    """The one action column, or the several (action_0, action_1, …) of a vector."""
    titles = [_title(cell) for cell in cells]
    for title in ACTION_TITLES:
        if title in titles:
            return [titles.index(title)]
    parts = [column for column, title in enumerate(titles) if title.startswith("action")]
    # By name, so that files with their columns in another order give the same vectors.
    return sorted(parts, key=lambda column: natural(titles[column])) if len(parts) > 1 else []


def _in_order(path: Path, header: Row, rows: list[Row]) -> list[Row]:
    """Sorted by the frame numbers, if there are any, which must show that no row is missing."""
    column = next((i for i, c in enumerate(header.cells) if _title(c) in COUNTER_TITLES), None)
    if column is None or not any(re.fullmatch(r"-?\d+(\.0+)?", row(column)) for row in rows):
        return rows
    for row in rows:
        if not NUMBER.fullmatch(row(column)):
            raise InputError(
                f"{path}, line {row.line}",
                f"its {header.cells[column]} is {row(column)!r}, not a number",
                "Number the row, or remove it.",
            )
    counted = sorted((_number(row(column)), row) for row in rows)
    gaps = [(after - before, row) for (before, _), (after, row) in pairwise(counted)]
    step = min((gap for gap, _ in gaps if gap), default=1)
    for gap, row in gaps:
        if not np.isclose(gap, step):
            raise InputError(
                f"{path}, line {row.line}",
                f"{header.cells[column]} {row(column)} {'follows a gap' if gap else 'comes twice'}",
                "Keep exactly one row for each step.",
            )
    return [row for _, row in counted]


def _values(path: Path, rows: list[Row], columns: list[int]) -> NDArray[Any]:
    cells = [(row.line, row(column)) for row in rows for column in columns]
    numbers = [found for found in cells if NUMBER.fullmatch(found[1])]
    names = [found for found in cells if found[1] and not NUMBER.fullmatch(found[1])]
    for line, cell in names:
        if SPREADSHEET_ERROR.fullmatch(cell) or any(letter < " " for letter in cell):
            raise InputError(f"{path}, line {line}", f"{cell!r} is not an action", "Mend the cell.")
    if numbers and names:
        line, cell = min(names, numbers, key=len)[0]
        raise InputError(
            f"{path}, line {line}",
            f"the action {cell!r} stands among {'names' if (line, cell) in numbers else 'numbers'}",
            "Write every action as a number, or every one as a name.",
        )
    values = [cell if names else _number(cell) for _, cell in cells]
    return np.array(values).reshape(len(rows), len(columns))


def _number(cell: str) -> float:
    return float(cell.replace(",", ".") or "nan")
