"""The table of worlds, and how a name becomes one."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from worldclone.data.errors import InputError
from worldclone.data.files import PathLike
from worldclone.worlds.drawing import read_drawing
from worldclone.worlds.moves import DEFAULT_MOVES
from worldclone.worlds.settings import Settings
from worldclone.worlds.world import World


@dataclass(frozen=True)
class Entry:
    """Where a world's class is, and what it takes besides the settings."""

    path: str  # "module:Class" in this package, imported on use
    arguments: Mapping[str, Any] = field(default_factory=dict)
    one_core: bool = True  # so recording runs a copy in a process for each core


DRAWN = "drawn"
WORLDS = {
    "maze3": Entry("maze:Maze", {"cells": 3}, one_core=False),
    "maze9": Entry("maze:Maze", {"cells": 9}, one_core=False),
    "village": Entry("minecraft.village:Village", one_core=False),
    "memory-maze-3": Entry("memory_maze:MemoryMaze", {"cells": 3}),
    "memory-maze-9": Entry("memory_maze:MemoryMaze", {"cells": 9}),
    "miniworld-maze-s3": Entry("miniworld:MiniWorld", {"level": "MazeS3"}),
    "miniworld-three-rooms": Entry("miniworld:MiniWorld", {"level": "ThreeRooms"}),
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
    moves: str | Sequence[str] | None = None,
    **options: Any,
) -> Settings:
    """Check a world's name or drawing and its options, without starting it."""
    name, drawing = os.fspath(world), None
    if _key(name) not in WORLDS:
        path = Path(name).expanduser()
        if not path.is_file():
            hint = "".join(f"Did you mean {near}? " for near in get_close_matches(name, WORLDS, 1))
            raise InputError(
                name,
                "this is neither a world nor a file",
                f"{hint}Use one of {', '.join(WORLDS)}, or a text file that draws a maze.",
            )
        name, drawing = DRAWN, read_drawing(path)
    if isinstance(moves, str):
        moves = moves.lower().replace(",", " ").split()
    sides: Any = size if isinstance(size, Sequence) else (size, size)  # `Settings` checks them
    return Settings(
        name,
        size=tuple(sides),
        moves=DEFAULT_MOVES if moves is None else tuple(moves),
        map=drawing,
        **options,
    )


def build(settings: Settings) -> World:
    """Start the world that some settings fix."""
    entry = entry_of(settings)
    world: World = resolve_name(f"{__package__}.{entry.path}")(settings, **entry.arguments)
    return world


def make_world(
    world: PathLike,
    *,
    size: int | Sequence[int] = 64,
    map_seed: int = 0,
    step: float | None = None,
    turn: float | None = None,
    moves: str | Sequence[str] | None = None,
    physics: bool = False,
) -> World:
    """Start a world from its name, or from a text file that draws a maze."""
    return build(
        make_settings(
            world, size=size, map_seed=map_seed, step=step, turn=turn, moves=moves, physics=physics
        )
    )


def rebuild_world(source: Mapping[str, Any]) -> World:
    """Start the world in which a recording was made, from the recording's `source`."""
    if _key(str(source.get("name"))) not in (*WORLDS, DRAWN):
        raise InputError(
            "source", "it names no world of this version", "Use data from `worldclone record`."
        )
    plain = {key: source[key] for key in ("name", "map_seed", "step", "turn", "physics", "map")}
    return build(Settings(size=tuple(source["size"]), moves=tuple(source["moves"]), **plain))
