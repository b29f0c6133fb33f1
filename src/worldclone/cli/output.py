"""Results on standard output."""

import json
import shlex
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from worldclone.evaluation.table import protocol_line, table
from worldclone.scoring.summary import grade_line, held_out_line, held_out_rows

if TYPE_CHECKING:
    from worldclone.data.recording import Recording

DOUBTFUL = 0.5

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def show_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, indent=1))


def show_import(recording: "Recording") -> None:
    steps = sum(map(len, recording.actions))
    console.print(
        f"Imported {len(recording):,} episode{'s' * (len(recording) > 1)}, {steps:,} steps of "
        f"{'{}×{}'.format(*recording.size)}, into {recording.path}"
    )
    if names := recording.action_names:
        console.print("Actions: " + ", ".join(f"{i} {name}" for i, name in enumerate(names)))
    if parts := recording.source.get("action_parts"):
        console.print(f"Actions: vectors of {', '.join(parts)}")
    if rate := recording.source.get("rate"):
        console.print(f"Steps a second: {rate:g}")


def show_reproduction(outcome: dict[str, Any], out: Path) -> None:
    """The verdict on each claim, or after a dry run, the stages."""
    if "experiments" not in outcome:
        for stage in outcome["stages"]:
            seconds = stage["expected_seconds"]
            time = "" if seconds is None else f"{seconds / 60:.1f} min"
            console.print(f"{'finished' if stage['finished'] else time:>10}  {stage['name']}")
        console.print(outcome["forecast"])
        return
    for experiment in outcome["experiments"].values():
        for claim in experiment["claims"]:
            console.print(f"{claim['verdict']:>17}  {claim['source']}: {claim['says']}")
    console.print(f"Report: {out / 'report.html'}")


def show_command(purpose: str, words: list[object]) -> None:
    console.print(f"{purpose}: {shlex.join(map(str, words))}")


def show_plan(plan: dict[str, Any]) -> None:
    for name, run in groupby(plan["names"]):
        console.print(f"{len(list(run)):3} × {name}")
    console.print(
        f"{len(plan['actions'])} steps. The clone expects to end at an MSE of "
        f"{plan['goal_mse']:.4f} from the goal picture."
    )
    for view, confidence in plan["confidence"].items():
        if confidence < DOUBTFUL:
            console.print(
                f"It is unsure where the {view} is (confidence {confidence:.2f}). "
                "An episode that ends there would tell it more."
            )


def show_trials(results: dict[str, Any]) -> None:
    console.print(
        "Reached {reached:.1%} of {trials} goals within half a cell, "
        "and {reached_same_view:.1%} if a place with an identical view counts.\n"
        "{ambiguous:.1%} of the goals have such a twin, "
        "so no planner can expect more than {best_possible:.1%}.\n"
        "Medians: {median_distance_cells:.2f} cells from the goal, {median_steps:.0f} steps, "
        "{median_planning_seconds:.2f} s of planning.".format(**results)
    )


def show_grade(notes: dict[str, Any]) -> None:
    if rows := held_out_rows(notes):
        console.print(f"\nOn {held_out_line(notes)}:")
        for label, value in rows.items():
            console.print(f"  {label:<{max(map(len, rows))}}  {value}")
        console.print()
    console.print(grade_line(notes))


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
    if "Confidence" in header:
        console.print("Confidence is how sure the encoder is of the start pose, on average.")
    for clone in results["clones"]:
        console.print(f"{clone['name']}: {grade_line(clone['notes'])}")
    for note in results["notes"]:
        console.print(note)
    if out is not None:
        console.print(f"Report: {out / 'report.html'}")
