"""A CSV file, as people and spreadsheets save it → titles and rows of cells."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from worldclone.data.errors import InputError
from worldclone.data.files import reading
from worldclone.data.importers.media import PICTURE_SUFFIXES
from worldclone.data.importers.tables import titles
from worldclone.data.importers.tables.cells import BLANKS, SPREADSHEET_ERROR, number, numbers
from worldclone.data.importers.tables.titles import title_of
from worldclone.data.importers.take import Options

MAX_BYTES = 64 << 20
SEPARATORS = ",;\t|"
HEADER_ROWS = 20
"""How far down the header may stand."""


class Row(NamedTuple):
    place: str
    """What a message calls it."""
    cells: list[str]
    fault: str = ""
    """Why it is left out, if it is."""

    def __call__(self, column: int) -> str:
        cell = self.cells[column] if column < len(self.cells) else ""
        return "" if cell.lower() in BLANKS else cell


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    header: list[str]
    """As it was written. A file without one has 1, 2, …."""
    rows: list[Row]

    def refusal(self, row: Row, cause: str, fix: str) -> InputError:
        return InputError(f"{self.path}, {row.place}", cause, fix)


class _Start(NamedTuple):
    """An early row, which may be the header."""

    separator: str
    number: int
    cells: list[str]


def names_picture(cell: str) -> bool:
    return cell[cell.rfind(".") :].lower() in PICTURE_SUFFIXES


def read_text(path: Path, encoding: str | None) -> str:
    with reading(path, "text file"):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(path, f"it is larger than {MAX_BYTES >> 20} MiB", "Split it.")
        try:
            text = path.read_text(encoding=encoding or "utf-8")
            if "\0" in text:
                raise UnicodeError
        except UnicodeError as error:
            raise InputError(
                path,
                f"its encoding is not {encoding or 'UTF-8'}",
                "Name it with --encoding: Excel on Windows writes cp1252, and utf-16 as "
                "Unicode Text.",
            ) from error
    return text.removeprefix("\ufeff")


def read_table(path: Path, options: Options, bare_header: Sequence[str] = ()) -> Table:
    """`bare_header` is that of a format whose files have none."""
    text = read_text(path, options.encoding)
    with reading(path, "CSV file"):
        start, is_header = _start(path, text, {title_of(name) for name in options.columns or ()})
        rows = list(_rows(text, start.separator))[start.number + is_header :]
    header = start.cells
    if not is_header:
        places = [str(place + 1) for place in range(len(header))]
        header = list(bare_header) or (["action"] if len(places) == 1 else places)
    if len(header) == 1:
        rows = [row._replace(cells=_rejoined(row.cells)) for row in rows]
    # A header comes again where a logger was restarted, or under the title "Actions".
    again = {(name,) for name in ("action", "actions")} | {_written(header)}
    table = Table(path, header, [row for row in rows if _written(row.cells) not in again])
    if not table.rows:
        raise InputError(path, "it has no rows below its header", "Add them, or move it away.")
    for row in table.rows:
        if any(row.cells[len(header) :]):
            raise table.refusal(
                row,
                f"it has {len(row.cells)} cells under a header of {len(header)}",
                "Put a cell that holds the separator, such as a decimal comma, in quotes.",
            )
    return table


def _start(path: Path, text: str, asked: Collection[str]) -> tuple[_Start, bool]:
    """The table's first row, and whether it is a header: the early row with most known titles."""

    def early(separators: str) -> list[_Start]:
        return [
            _Start(separator, index, row.cells)
            for separator in separators
            for index, row in enumerate(islice(_rows(text, separator), HEADER_ROWS))
        ]

    def rank(start: _Start) -> tuple[int, int, int]:
        return _known(start.cells, asked), sum(map(bool, start.cells)), -start.number

    starts = early(SEPARATORS)
    if not starts:
        raise InputError(path, "it is empty", "Start it with a header such as: frame,action")
    if _is_bare_column(text):
        return starts[0], False
    # Spaces separate only where nothing else does: a title above the table has many.
    for candidates in (starts, early(" ")):
        if _known((best := max(candidates, key=rank)).cells, asked):
            return best, True
    first = max(starts, key=rank)
    return first, not any(map(_is_value, first.cells))


def _known(cells: list[str], asked: Collection[str]) -> int:
    names = [title_of(cell) for cell in cells]
    sure = sum(bool(titles.WHOLE.fullmatch(name) or titles.is_bookkeeping(name)) for name in names)
    if not sure and any(map(_is_value, cells)):  # `0,left` is a row, though `left` may be a title
        return 0
    return sure + sum(name in asked or titles.is_part(name) for name in names)


def _is_value(cell: str) -> bool:
    return number(cell) is not None or names_picture(cell)


def _is_bare_column(text: str) -> bool:
    """One column whose first cell is a number, or comes again, has no header."""
    rows = _rows(text, ",")
    cells = []
    for row in rows:
        if len(row.cells) > 1 or re.search(r"[;|\s]", row.cells[0]):
            return False
        cells.append(row.cells[0].lower())
    return number(cells[0]) is not None or cells[0] in cells[1:]


def _rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(StringIO(text), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        row = Row(f"line {reader.line_num}", [cell.strip() for cell in cells])
        marked = row(0).startswith("#") and not SPREADSHEET_ERROR.fullmatch(row(0))
        if any(row.cells) and not (marked and not _is_marked_header(row.cells)):
            yield row


def _is_marked_header(cells: list[str]) -> bool:
    """NumPy's `savetxt` writes the header as a comment."""
    names = [title_of(cell) for cell in cells]
    return any(titles.WHOLE.fullmatch(n) or (len(n) > 1 and titles.is_part(n)) for n in names)


def _rejoined(cells: list[str]) -> list[str]:
    """Under a single title, a comma within one number or in brackets separates nothing."""
    line = ",".join(cells)
    whole = number(line) is not None or (line.endswith(("]", ")")) and numbers(line))
    return [line] if whole else cells


def _written(cells: list[str]) -> tuple[str, ...]:
    return tuple(cell.lower().lstrip("#\ufeff ") for cell in cells if cell)
