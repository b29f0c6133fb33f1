"""A level from a WAD file, edited so that nothing in it moves."""

from __future__ import annotations

import re
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import Floats

LUMPS = 11  # of a level, with the empty one that names it
ENTRY = struct.Struct("<ii8s")  # a lump's start, size and name
TABLES = {
    "THINGS": np.dtype([("place", "<i2", 2), ("angle", "<i2"), ("kind", "<i2"), ("flags", "<u2")]),
    "LINEDEFS": np.dtype(
        [
            ("ends", "<u2", 2),
            ("flags", "<u2"),
            ("special", "<u2"),
            ("tag", "<u2"),
            ("sides", "<u2", 2),
        ]
    ),
    "SIDEDEFS": np.dtype([("looks", "V28"), ("sector", "<u2")]),
    "VERTEXES": np.dtype([("place", "<i2", 2)]),
    "SECTORS": np.dtype(
        [("floor", "<i2"), ("ceiling", "<i2"), ("looks", "V18"), ("special", "<u2"), ("tag", "<u2")]
    ),
}
NO_SIDE = 0xFFFF
IMPASSABLE = 1  # a line's flag
EVERY_SKILL, MULTIPLAYER = 7, 16  # a thing's flags

# The specials of lines that open the sector behind them, and of those that open tagged sectors.
DOORS = (1, 26, 27, 28, 31, 32, 33, 34, 117, 118)
REMOTE_DOORS = (2, 4, 29, 46, 61, 63, 86, 90, 99, 103, 105, 106, 108, 109, 111, 112, 114, 115)
LOCKED_REMOTE_DOORS = (133, 134, 135, 136, 137)
LINTEL = 4  # map units of an open door that stay below the lowest ceiling beside it

PLAYER_START, CANDLE = 1, 34
OBSTACLES = dict.fromkeys((30, 31, 32, 33, 35, 37, 43, 47, 48, 2028), 16) | {54: 32}
"""The radii of the pillars, lamps and trees that have only one picture."""


def directory(wad: bytes) -> list[tuple[str, memoryview]]:
    """Each lump's name and content."""
    count, start = struct.unpack_from("<ii", wad, 4)
    entries = ENTRY.iter_unpack(wad[start : start + count * ENTRY.size])
    whole = memoryview(wad)
    return [(name.rstrip(b"\0").decode(), whole[at : at + size]) for at, size, name in entries]


def level_names(path: Path) -> list[str]:
    """Such as E1M1 and MAP01."""
    names = (name for name, _ in directory(path.read_bytes()))
    return [name for name in names if re.fullmatch(r"E\dM\d|MAP\d\d", name)]


class Level:
    """Doors stand open. Lifts, switches, teleporters, exits, hazards and lights do nothing."""

    def __init__(self, path: Path, name: str) -> None:
        lumps = directory(path.read_bytes())
        first = [each for each, _ in lumps].index(name)
        self.name = name
        self._lumps = {each: bytearray(data) for each, data in lumps[first : first + LUMPS]}
        things, self.lines, sides, vertices, self.sectors = (
            np.frombuffer(self._lumps[each], kind) for each, kind in TABLES.items()
        )
        self.segments: Floats = vertices["place"][self.lines["ends"]].astype(float)  # (L, 2, 2)
        numbers = self.lines["sides"]
        owners = sides["sector"].astype(int).take(numbers, mode="clip")
        self.beside: NDArray[np.int64] = np.where(numbers == NO_SIDE, -1, owners)
        """(L, 2): the sectors on each line's right and left, or -1."""
        self._open_doors()
        self.lines["special"] = self.sectors["special"] = 0

        things = things[things["flags"] & MULTIPLAYER == 0]
        self.landmarks: Floats = things["place"].astype(float)
        """Where monsters and pick-ups stood, and so where the level is played."""
        start = things[things["kind"] == PLAYER_START][-1:]  # any others are dolls
        self.things = np.concatenate([start, things[np.isin(things["kind"], [CANDLE, *OBSTACLES])]])
        self.things["flags"] = EVERY_SKILL

    def _open_doors(self) -> None:
        specials, ceilings = self.lines["special"], self.sectors["ceiling"]
        tags = self.lines["tag"][np.isin(specials, REMOTE_DOORS + LOCKED_REMOTE_DOORS)]
        doors = {*self.beside[np.isin(specials, DOORS), 1].tolist()} - {-1}
        doors |= {*np.flatnonzero(np.isin(self.sectors["tag"], tags[tags > 0])).tolist()}
        for door in doors:
            near = {*self.beside[(self.beside == door).any(1)].ravel().tolist()} - doors - {-1}
            if near:
                ceilings[door] = max(ceilings[door], ceilings[[*near]].min() - LINTEL)

    def wad(self) -> bytes:
        """A file that replaces the level."""
        lumps = self._lumps | {"THINGS": bytearray(self.things.tobytes())}
        start, entries = 12, []
        for name, data in lumps.items():
            entries.append(ENTRY.pack(start, len(data), name.encode()))
            start += len(data)
        return b"".join([b"PWAD", struct.pack("<ii", len(lumps), start), *lumps.values(), *entries])
