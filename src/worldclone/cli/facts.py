"""What `inspect` found, as an indented list."""

from collections.abc import Iterator
from typing import Any

from rich.color import Color
from rich.style import Style
from rich.text import Text

from worldclone.cli.output import console, show_grade

SHEET_ROWS, SHEET_PIXELS = 2, 15
BAR_CHARACTERS = 30
MAX_ACTION_LINES = 40


def show(facts: dict[str, Any]) -> None:
    shown = facts | {"size": "{}×{}".format(*facts["size"])}
    if facts["kind"] == "clone":
        console.print("\n".join(_lines(_clone(shown), "")))
        show_grade(facts["notes"])
        return
    if console.is_terminal and console.color_system and not console.no_color:
        _show_sheet(facts["path"])
    console.print("\n".join(_lines(_data(shown), "")))


def _clone(facts: dict[str, Any]) -> dict[str, Any]:
    notes, graded = facts["notes"], ("grade", "limit", "held_out")
    facts = {key: value for key, value in facts.items() if key not in graded}
    facts["notes"] = {key: note for key, note in notes.items() if key not in graded}
    axes = facts.pop("axes")
    if axes["unit"] != "step":
        facts["unit"] = f"{axes['unit']}, {axes['scale']:.4g} to a step"
    facts["settings"] = facts.pop("settings")  # the longest part goes last, but for the grade
    return facts


def _data(facts: dict[str, Any]) -> dict[str, Any]:
    if "actions" in facts:
        facts["actions"] = _balance(facts["actions"], facts.pop("action_names"))
    facts["checks"] = {
        question.replace("_", " "): f"{check['verdict']}. {check['reason']}"
        + (f" Repair them with: {check['repair']}" if "repair" in check else "")
        for question, check in facts["checks"].items()
    }
    return facts


def _balance(counts: dict[str, int], names: list[str]) -> dict[str, str]:
    total, named = sum(counts.values()), {str(i): f"{i} {name}" for i, name in enumerate(names)}
    rows = {
        named.get(action, action): f"{count:,} ({count / total:.0%})"
        for action, count in list(counts.items())[:MAX_ACTION_LINES]
    }
    width = max((len(label + text) for label, text in rows.items()), default=0)
    for (label, text), count in zip(rows.items(), counts.values(), strict=False):
        bar = "#" * round(BAR_CHARACTERS * count / total)
        rows[label] = f"{text.ljust(width - len(label))} {bar}".rstrip()
    if len(counts) > len(rows):
        rows["others"] = f"{len(counts) - len(rows):,} more kinds"
    return rows


def _show_sheet(path: str) -> None:
    """Two pixels to a character, one above the other."""
    # Imported here, so that `--help` does not wait for NumPy.
    from worldclone.apps.contact import contact_sheet
    from worldclone.data.recording import Recording

    columns = max(1, console.width // (SHEET_PIXELS + 1))
    sheet = contact_sheet(Recording(path), SHEET_ROWS, columns, SHEET_PIXELS).tolist()
    for upper, lower in zip(sheet[::2], [*sheet[1::2], [[0, 0, 0]] * len(sheet[0])], strict=False):
        line = Text()
        for top, bottom in zip(upper, lower, strict=True):
            line.append("▀", Style(color=Color.from_rgb(*top), bgcolor=Color.from_rgb(*bottom)))
        console.print(line)


def _lines(facts: dict[str, Any], indent: str) -> Iterator[str]:
    for key, value in facts.items():
        if value is None or value in ({}, []):
            continue
        if isinstance(value, dict):
            yield f"{indent}{key}:"
            yield from _lines(value, indent + "  ")
        elif key == "rows" and isinstance(value, list):  # a floor plan, which reads as a picture
            yield from (indent + str(row) for row in value)
        else:
            items = value if isinstance(value, list) else [value]
            text = ", ".join(f"{v:.6g}" if isinstance(v, float) else str(v) for v in items)
            yield f"{indent}{key}: {text}"
