"""The commands that put a clone to use."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import worldclone
from worldclone.cli import output
from worldclone.cli.options import Clones, Json, MaxSteps, OneClone, Trust


def play(
    clones: Clones,
    port: Annotated[int, Option(help="On 127.0.0.1.", show_default="any free one")] = 0,
    world: Annotated[bool, Option(help="Run the source beside the clones.")] = True,
    trust: Trust = False,
    browser: Annotated[bool, Option(help="Open the page.")] = True,
    seed: Annotated[int, Option(help="Fixes the starting places.")] = 0,
) -> None:
    """Walk through clones in the browser, beside their source."""
    worldclone.play(clones, port=port, world=world, trust=trust, browser=browser, seed=seed)


def plan(
    clone: OneClone,
    start: Annotated[Path, Option(help="A picture, or an .npz episode that ends at the start.")],
    goal: Annotated[Path, Option(help="A picture, or an .npz episode that ends at the goal.")],
    max_steps: MaxSteps = 200,
    out: Annotated[Path | None, Option(help="A new .gif file for the expected walk.")] = None,
    seed: Annotated[int, Option(help="Fixes the noise of diffusion dynamics.")] = 0,
    as_json: Json = False,
) -> None:
    """Find the actions that lead from one view to another."""
    found = worldclone.plan(clone, start, goal, max_steps=max_steps, out=out, seed=seed)
    (output.show_json if as_json else output.show_plan)(found)


def navigate(
    clone: OneClone,
    trials: Annotated[int, Option(help="How many pairs of a start and a goal.")] = 100,
    replan: Annotated[int, Option(help="Plan anew after so many steps; 0 for never.")] = 0,
    goal_frames: Annotated[int, Option(help="Show each goal as a walk that ends there.")] = 1,
    max_steps: MaxSteps = 200,
    seed: Annotated[int, Option(help="Fixes the starts and the goals.")] = 0,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Plan to random goal pictures in the clone, and walk the plans in the source."""
    results = worldclone.navigate(
        clone,
        trials=trials,
        replan=replan,
        goal_frames=goal_frames,
        max_steps=max_steps,
        seed=seed,
        trust=trust,
    )
    (output.show_json if as_json else output.show_trials)(results)


def export(
    clone: OneClone,
    out: Annotated[Path, Argument(help="A new or empty folder; or a new .html or .glb file.")],
    format: Annotated[str, Option(help="onnx, web, glb or ros.")] = "onnx",
    starts: Annotated[int, Option(help="How many start states to include.")] = 64,
    seed: Annotated[int, Option(help="Fixes the start states.")] = 0,
    step_length: Annotated[
        float | None, Option(metavar="METRES", help="For glb and ros, if training gave no unit.")
    ] = None,
) -> None:
    """Write a clone as ONNX graphs, a web page, a textured mesh or a map for ROS."""
    facts = worldclone.export(
        clone, out, format=format, starts=starts, seed=seed, step_length=step_length
    )
    check = ""
    if (difference := facts.get("max_difference_grey_levels")) is not None:
        check = f" Greatest difference from PyTorch: {difference} of 255."
    output.console.print(f"Wrote {out}.{check}")
