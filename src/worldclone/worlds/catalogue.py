"""The table of worlds, and how a name becomes one."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import partial
from pkgutil import resolve_name
from typing import Any

from worldclone.data.errors import InputError
from worldclone.data.files import PathLike, user_path
from worldclone.worlds.drawing import read_drawing
from worldclone.worlds.moves import LOOKS
from worldclone.worlds.settings import Settings, read_box
from worldclone.worlds.world import World

STEPS = ("step", "turn", "moves")
DRIVING = (*STEPS, "physics", "inertia", "delay")


@dataclass(frozen=True)
class Entry:
    """Where a world's class is, what it takes besides the settings, and which options it has."""

    path: str  # "module:Class" in this package, imported on use
    arguments: Mapping[str, Any] = field(default_factory=dict)
    options: tuple[str, ...] = STEPS
    one_core: bool = True  # so recording runs a copy in a process for each core
    looks: bool = False  # up and down


DRAWN = "drawn"
WORLDS = {
    "maze3": Entry("maze:Maze", {"cells": 3}, one_core=False),
    "maze9": Entry("maze:Maze", {"cells": 9}, one_core=False),
    "village": Entry("minecraft.village:Village", one_core=False),
    "minecraft:": Entry("minecraft.save:Minecraft", options=(*STEPS, "box"), one_core=False),
    "furnished": Entry("mesh.furnished:Furnished", options=DRIVING, looks=True),
    "furnished-stairs": Entry("mesh.furnished:Furnished", {"stairs": True}, DRIVING, looks=True),
    "mesh:": Entry("mesh.file:MeshFile", options=(*DRIVING, "up", "scale"), looks=True),
    "memory-maze-3": Entry("memory_maze:MemoryMaze", {"cells": 3}, (*STEPS, "physics")),
    "memory-maze-9": Entry("memory_maze:MemoryMaze", {"cells": 9}, (*STEPS, "physics")),
    "miniworld-maze-s3": Entry("miniworld:MiniWorld", {"level": "MazeS3"}),
    "miniworld-three-rooms": Entry("miniworld:MiniWorld", {"level": "ThreeRooms"}),
    "doom-my-way-home": Entry("doom.game:Doom", options=("moves", "physics")),
    "freedoom:": Entry("doom.freedoom:Freedoom", options=("moves", "physics")),
    "gym:": Entry("environment:Environment", options=("image_key", "reseed")),
}
_DRAWN_ENTRY = Entry("maze:Maze", one_core=False)


def _key(name: str) -> str:
    """A name up to its colon, so that one line "kind:" serves every "kind:ARGUMENT"."""
    kind, colon, _ = name.partition(":")
    return kind + colon


def entry_of(settings: Settings) -> Entry:
    """The table's line for some settings."""
    return WORLDS[_key(settings.name)] if settings.map is None else _DRAWN_ENTRY


def make_settings(
    world: PathLike,
    *,
    size: int | Sequence[int] = 64,
    map_seed: int = 0,
    **options: Any,
) -> Settings:
    """Check a world's name or drawing and its options, without starting it."""
    name, drawing = os.fspath(world), None
    if _key(name) not in WORLDS:
        path = user_path(name)
        if not path.is_file():
            hint = "".join(f"Did you mean {near}? " for near in get_close_matches(name, WORLDS, 1))
            names = ", ".join(key + "…" * key.endswith(":") for key in WORLDS)
            raise InputError(
                name,
                "this is neither a world nor a file",
                f"{hint}Use one of {names}, or a text file that draws a maze.",
            )
        name, drawing = DRAWN, read_drawing(path)
    sides: Any = size if isinstance(size, Sequence) else (size, size)  # `Settings` checks them
    plain = Settings(name, tuple(sides), map_seed, map=drawing)

    given = {
        key: value for key, value in options.items() if value is not None and value is not False
    }
    for option in sorted(given.keys() - entry_of(plain).options):
        raise InputError(world, f"this world takes no {option}", f"Leave out {option}.")
    if (moves := given.get("moves")) is not None:
        listed = moves.lower().replace(",", " ").split() if isinstance(moves, str) else moves
        given["moves"] = tuple(listed)
        if not given["moves"]:
            raise InputError("moves", "there are none", "Include forward, and left or right.")
    elif given.get("physics") and "inertia" in entry_of(plain).options:
        given["moves"] = ()
    if "up" in given:
        given["up"] = str(given["up"]).lower().replace("−", "-").removeprefix("+")
    if "box" in given:
        given["box"] = read_box(given["box"])
    settings = replace(plain, **given)
    if LOOKS.keys() & settings.moves and not entry_of(plain).looks:
        raise InputError(world, "its camera cannot tilt", "Leave out look-up and look-down.")
    return settings


def builder(settings: Settings) -> Callable[[], World]:
    """A call that starts a world, here or in another process.

    A class's `prepare(settings)`, if it has one, runs once and now, and gives more arguments.
    """
    entry = entry_of(settings)
    kind = resolve_name(f"{__package__}.{entry.path}")
    prepared = kind.prepare(settings) if hasattr(kind, "prepare") else {}
    return partial(kind, settings, **entry.arguments, **prepared)


def make_world(world: PathLike, **options: Any) -> World:
    """Start a world. `world` and the options that shape it are those of `record`."""
    return builder(make_settings(world, **options))()


def rebuild_world(source: Mapping[str, Any]) -> World:
    """Start the world in which a recording was made, from the recording's `source`."""
    if _key(str(source.get("name"))) not in (*WORLDS, DRAWN):
        raise InputError(
            "source", "it names no world of this version", "Use data from `worldclone record`."
        )
    world = builder(Settings.described_by(source))()
    if "digest" in source and source["digest"] != world.describe().get("digest"):
        raise InputError(
            source["name"], "it has changed since it was recorded", "Restore it, or record again."
        )
    return world
