"""The commands that make data and look at it."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import worldclone
from worldclone.cli import facts, output
from worldclone.cli.options import Json


def record(
    world: Annotated[
        str,
        Argument(
            help="maze3, maze9, village, furnished, furnished-stairs, memory-maze-3, "
            "memory-maze-9, miniworld-maze-s3, miniworld-three-rooms, doom-my-way-home, "
            "mesh:FILE, freedoom:MAP, minecraft:PATH, gym:ID, or a text file that draws a maze."
        ),
    ],
    out: Annotated[Path, Argument(help="A new or empty folder, or one to continue.")],
    episodes: Annotated[int, Option(help="How many walks.")] = 400,
    steps: Annotated[int, Option(help="Actions in each walk.")] = 250,
    size: Annotated[int, Option(help="A frame's side in pixels.")] = 64,
    seed: Annotated[int, Option(help="Fixes the walks. Use another for held-out data.")] = 0,
    map_seed: Annotated[int, Option(help="Fixes the map.")] = 0,
    policy: Annotated[str, Option(help="explore, random or wander.")] = "explore",
    step: Annotated[float | None, Option(help="A step's length, in the poses' unit.")] = None,
    turn: Annotated[float | None, Option(help="A turn's angle in degrees.")] = None,
    moves: Annotated[
        str | None, Option(help="The actions in order, such as forward,left,right.")
    ] = None,
    physics: Annotated[
        bool, Option("--physics", help="Drive in a mesh or Memory Maze, with momentum.")
    ] = False,
    box: Annotated[
        str | None, Option(help="For minecraft:PATH, two opposite corners as X,Z,X,Z.")
    ] = None,
    image_key: Annotated[
        str | None, Option(help="For gym:ID, which of several pictures to record.")
    ] = None,
    reseed: Annotated[
        bool, Option("--reseed", help="For gym:ID, reset each episode with a seed of its own.")
    ] = False,
    up: Annotated[
        str | None, Option(help="For mesh:FILE, its up axis, such as y.", show_default="guessed")
    ] = None,
    scale: Annotated[
        float | None, Option(help="For mesh:FILE, metres in its unit.", show_default="guessed")
    ] = None,
    inertia: Annotated[
        float | None, Option(help="For a mesh's physics, the share of its speed that a step keeps.")
    ] = None,
    delay: Annotated[
        int | None, Option(help="For a mesh's physics, the steps before a command acts.")
    ] = None,
    part: Annotated[int, Option(help="Record only this share of the episodes, from 0.")] = 0,
    parts: Annotated[int, Option(help="How many shares there are, such as one a host.")] = 1,
) -> None:
    """Walk through a world, and save the frames, actions and poses."""
    recording = worldclone.record(
        world,
        out,
        episodes=episodes,
        steps=steps,
        size=size,
        seed=seed,
        map_seed=map_seed,
        policy=policy,
        step=step,
        turn=turn,
        moves=moves,
        physics=physics,
        box=box,
        image_key=image_key,
        reseed=reseed,
        up=up,
        scale=scale,
        inertia=inertia,
        delay=delay,
        part=part,
        parts=parts,
    )
    output.console.print(f"Recorded {len(recording)} episodes in {recording.path}")


def import_data(
    source: Annotated[Path, Argument(help="A folder or file. It is only read.")],
    out: Annotated[Path, Argument(help="A new or empty folder, or one to continue.")],
    format: Annotated[
        str | None,
        Option(
            help="npz, folders, table, donkeycar, udacity, airsim, ros, "
            "minari, memory-maze, dreamer-v2, dreamer-v3, stable-worldmodel, "
            "lerobot, grwm-maze, grwm-minecraft or recording.",
            show_default="recognised",
        ),
    ] = None,
    actions: Annotated[
        str | None,
        Option(
            help="With as many actions as frames: out if action t was taken on seeing frame t, "
            "into if it led to frame t."
        ),
    ] = None,
    camera: Annotated[str | None, Option(help="Which frames, where there are several.")] = None,
    names: Annotated[
        str | None, Option(help="The names of actions 0, 1, …, such as forward,left,right.")
    ] = None,
    size: Annotated[int | None, Option(help="Resize the frames to this longer side.")] = None,
    shift: Annotated[int, Option(help="Pair each action with frames so many steps later.")] = 0,
    columns: Annotated[
        str | None, Option(help="The columns that hold the action, such as steering,throttle.")
    ] = None,
    rate: Annotated[float | None, Option(help="Resample to so many steps a second.")] = None,
    encoding: Annotated[
        str | None, Option(help="Of tables, such as cp1252 or utf-16.", show_default="utf-8")
    ] = None,
) -> None:
    """Make a recording of videos, pictures, arrays, a robot's log or another project's dataset."""
    recording = worldclone.import_data(
        source,
        out,
        format=format,
        actions=actions,
        camera=camera,
        names=names,
        size=size,
        shift=shift,
        columns=columns,
        rate=rate,
        encoding=encoding,
    )
    output.show_import(recording)


def inspect(
    path: Annotated[Path, Argument(help="A recording, a folder of episodes, or a clone.")],
    sheet: Annotated[Path | None, Option(help="A new .png file for a contact sheet.")] = None,
    as_json: Json = False,
) -> None:
    """Say what data holds and whether it can teach a clone, or how a clone was made."""
    (output.show_json if as_json else facts.show)(worldclone.inspect(path, sheet=sheet))
