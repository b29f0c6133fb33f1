"""The numbers, vectors and times in a table's cells."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import reduce
from unicodedata import normalize

BLANKS = {"", "nan", "na", "n/a", "#n/a", "null"}
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|[+-]?inf")
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,. '])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")
"""In thousands, such as 1,000.5."""
SPREADSHEET_ERROR = re.compile(r"#[a-z/0]+[!?]", re.IGNORECASE)
WRAPPING = re.compile(r"\b(array|tensor|np\.\w+)\(|\b(dtype|device)=[^,)]*|[\[\]()]")
"""What Python, NumPy and PyTorch print around numbers."""
ACCOUNTED = re.compile(r"\([\d.]+\)")
"""A negative number to a spreadsheet, and a positive one to Python."""
CLOCK = re.compile(r"(\d+:){1,2}\d+([.,]\d+)?")
TRUTHS = {"true": 1.0, "false": 0.0}


def folded(cell: str) -> str:
    return " ".join(normalize("NFKC", cell).replace("−", "-").lower().split())


def number(cell: str) -> float | None:
    """With a decimal point or a decimal comma."""
    text = cell.lower() if cell.isascii() else folded(cell)
    if not NUMBER.fullmatch(text) and (grouped := GROUPED.fullmatch(text)):
        text = text.replace(grouped[1], "")
    return float(text.replace(",", ".")) if NUMBER.fullmatch(text) else None


def numbers(cell: str) -> list[float] | None:
    """A number, or a vector such as `[0.1, 0.5]`."""
    if (single := number(cell)) is not None:
        return [single]
    if ACCOUNTED.fullmatch(cell):
        return None
    text = WRAPPING.sub(" ", folded(cell))
    parts = (text.replace(";", " ") if ";" in text else text.replace(",", " ")).split()
    values = [float("nan") if part == "nan" else number(part) for part in parts]
    found = [value for value in values if value is not None]
    return found if found and len(found) == len(values) else None


def moment(cell: str) -> float | None:
    """Seconds, from an ISO date with a time, or a clock's `1:02:03.5`."""
    if CLOCK.fullmatch(cell):
        parts = map(float, cell.replace(",", ".").split(":"))
        return reduce(lambda total, part: total * 60 + part, parts)
    with suppress(ValueError):
        when = datetime.fromisoformat(cell)
        return when.replace(tzinfo=when.tzinfo or UTC).timestamp()
    return None
