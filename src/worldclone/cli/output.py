"""Results on standard output."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from worldclone.evaluation.table import protocol_line, table

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def show_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, indent=1))


def show_results(results: dict[str, Any], out: Path | None) -> None:
    """A row for each figure and a column for each clone, which fits a narrow terminal."""
    header, rows = table(results)
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    grid.add_column(no_wrap=True)
    for name, *_ in rows:
        grid.add_column(name, justify="right", overflow="fold")
    for cells in list(zip(header, *rows, strict=True))[1:]:
        grid.add_row(*cells)
    console.print(protocol_line(results))
    console.print(grid, soft_wrap=False)
    for note in results["notes"]:
        console.print(note)
    if out is not None:
        console.print(f"Report: {out / 'report.html'}")


def show_facts(facts: dict[str, Any]) -> None:
    """What `inspect` found, as an indented list."""
    shown = facts | {"size": "{}×{}".format(*facts["size"])}
    if facts["kind"] == "clone":
        shown["settings"] = shown.pop("settings")  # the longest part goes last
    else:
        total = facts["steps"]["total"]
        shown["actions"] = {a: f"{n:,} ({n / total:.0%})" for a, n in facts["actions"].items()}
    console.print("\n".join(_lines(shown, "")))


def _lines(facts: dict[str, Any], indent: str) -> Iterator[str]:
    for key, value in facts.items():
        if value is None or value == {}:
            continue
        if isinstance(value, dict):
            yield f"{indent}{key}:"
            yield from _lines(value, indent + "  ")
        elif key == "rows":  # a floor plan, which reads as a picture
            yield from (indent + str(row) for row in value)
        else:
            text = ", ".join(map(str, value)) if isinstance(value, list) else value
            yield f"{indent}{key}: {text}"
