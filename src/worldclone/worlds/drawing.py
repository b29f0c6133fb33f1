"""Mazes drawn as text: `#` is a wall, a digit is a wall of that colour, `.` or a space is floor."""

from __future__ import annotations

import codecs
from pathlib import Path

from scipy import ndimage

from worldclone.data.errors import InputError
from worldclone.worlds.floor import is_closed, walls_from_rows

WALLS = "#0123456789"
MAX_CELLS = 128  # along either side
MAX_BYTES = 1 << 20
_LEGEND = "Draw walls with # or digits, and floor with . or spaces."


def read_drawing(path: Path) -> str:
    """The drawing in a file, checked and in its plain form."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise InputError(path, "it is larger than 1 MB", "Give a text file that draws a maze.")
        wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return clean_drawing(raw.decode("utf-16" if wide else "utf-8-sig"), str(path))
    except UnicodeDecodeError as error:
        raise InputError(path, "it is not UTF-8 text", "Save the maze as UTF-8.") from error
    except OSError as error:
        raise InputError(path, f"{error.strerror}", "Make the file readable.") from error


def clean_drawing(text: str, source: str) -> str:
    """Equal rows of walls and dots, without blank lines or a margin."""
    rows: list[str] = []
    for number, line in enumerate(text.splitlines(), 1):
        row = line.strip().replace("\N{NO-BREAK SPACE}", ".").replace(" ", ".")
        if not row:
            continue
        if stray := [char for char in row if char not in WALLS + "."]:
            raise InputError(source, f"line {number} holds {stray[0]!r}", _LEGEND)
        if rows and len(row) != len(rows[0]):
            raise InputError(
                source,
                f"line {number} has {len(row)} cells, but the first has {len(rows[0])}",
                "Make all lines equally long, with a wall at each end.",
            )
        rows.append(row)
    _check_layout(rows, source)
    return "\n".join(rows)


def _check_layout(rows: list[str], source: str) -> None:
    if not any("." in row for row in rows):
        raise InputError(source, "it draws no floor", _LEGEND)
    if max(len(rows), len(rows[0])) > MAX_CELLS:
        raise InputError(source, "the maze is too large", f"Keep each side to {MAX_CELLS} cells.")
    walls = walls_from_rows(rows, ".")
    if not is_closed(walls):
        raise InputError(source, "the maze is open at its edge", "Draw walls all around it.")
    if (parts := ndimage.label(~walls)[1]) > 1:
        raise InputError(
            source,
            f"the floor falls into {parts} parts that no passage joins",
            "Open a wall between them, or fill in the closed ones.",
        )
