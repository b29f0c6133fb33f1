"""A box cut from a save of Minecraft's Java Edition. Only `cut` turns the game's axes into ours."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from worldclone.data.errors import InputError
from worldclone.data.files import user_path
from worldclone.progress import say, track
from worldclone.worlds.blocks import column_heights
from worldclone.worlds.minecraft import nbt
from worldclone.worlds.minecraft.landscape import Land, Landscape
from worldclone.worlds.minecraft.materials import Body, material_of
from worldclone.worlds.minecraft.region import CHUNK, NAME, REGION, Region, Section, reading
from worldclone.worlds.settings import Box, Settings

DEFAULT_CHUNKS = 4  # along the default box
MARGIN = 24  # blocks of scenery around the box
MAX_HEIGHT = 512  # blocks; the game's own worlds have 384
MAX_KINDS = 2000  # of blocks in one cut; the game has about 1,100
LISTED = 20  # unknown blocks that are named on the screen
REGION_FOLDERS = ("region", "dimensions/minecraft/overworld/region", ".")

Chunk = dict[int, Section]


class Minecraft(Landscape):
    """The world of `minecraft:PATH`."""

    def __init__(self, settings: Settings, land: Land, path: Path, box: Box) -> None:
        super().__init__(replace(settings, name=f"minecraft:{path}", box=box), land)
        digest = hashlib.sha256(land.grid.tobytes() + repr(land.names).encode())
        self._facts = {"unknown_blocks": unknown_blocks(land), "digest": digest.hexdigest()[:16]}

    @staticmethod
    def prepare(settings: Settings) -> dict[str, Any]:
        """Read the save, and say which box it is and which of its blocks are unknown."""
        if not settings.argument:
            raise InputError(settings.name, "it names no save", "Write minecraft:PATH.")
        save = Save(user_path(settings.argument).absolute())
        box = settings.box or save.default_box()
        land = save.cut(box)
        if settings.box is None:
            say(f"Walking in the box {','.join(map(str, box))}. Choose another with --box.")
        if drain(land):
            say("The box holds only water, so the walker follows the drained sea floor.")
        if unknown := unknown_blocks(land):
            listed = ", ".join(f"{name[:60]!r} ({unknown[name]})" for name in [*unknown][:LISTED])
            more = f", and {len(unknown) - LISTED} more" * (len(unknown) > LISTED)
            say(f"Unknown blocks, drawn in plain colours: {listed}{more}")
        return {"land": land, "path": save.path, "box": box}

    def describe(self) -> dict[str, Any]:
        """Also the unknown blocks, and a digest that changes with the save."""
        return super().describe() | self._facts


def drain(land: Land) -> bool:
    """Take all water away if it covers the whole box -> whether it did."""
    materials = [material_of(name) for name in land.names]
    is_water = np.array([material == material_of("water") for material in materials])
    is_ground = np.array([material.body == Body.GROUND for material in materials])
    field = land.grid[MARGIN:-MARGIN, MARGIN:-MARGIN]
    surface, bed = column_heights(is_water[field]), column_heights(is_ground[field])
    flooded = bool(surface.any() and (surface >= bed).all())
    if flooded:
        land.grid[is_water[land.grid]] = 0
    return flooded


def unknown_blocks(land: Land) -> dict[str, int]:
    """How often each name without a material occurs, commonest first."""
    counts = np.bincount(land.grid.ravel(), minlength=len(land.names)).tolist()
    ranked = sorted(zip(land.names, counts, strict=True), key=lambda pair: -pair[1])
    return {name: count for name, count in ranked if count and not material_of(name).known}


class Save:
    """A save's folder, a folder of region files, or one region file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path):
            self._files = _region_files(path)
        self._chunks: dict[tuple[int, int], Chunk] = {}

    def chunk(self, x: int, z: int) -> Chunk:
        """The sections of a chunk; none where the save has no finished land."""
        if (x, z) not in self._chunks:
            file = self._files.get((x // REGION, z // REGION))
            self._chunks[x, z] = Region(file).chunk(x, z) if file else {}
        return self._chunks[x, z]

    def default_box(self) -> Box:
        """Up to 64×64 blocks around the spawn point, or else where there is most dry land."""
        for find_corner in (self._around_spawn, self._driest):
            if corner := find_corner():
                window = product(*(range(low, low + DEFAULT_CHUNKS) for low in corner))
                if found := [place for place in window if self.chunk(*place)]:
                    xs, zs = np.transpose(found).tolist()
                    west, north = CHUNK * min(xs), CHUNK * min(zs)
                    return west, north, CHUNK * (max(xs) + 1) - 1, CHUNK * (max(zs) + 1) - 1
        raise InputError(self.path, "it holds no finished land", "Give a save that was played.")

    def _around_spawn(self) -> tuple[int, int] | None:
        level = self.path / "level.dat"
        if not level.is_file():
            return None
        with reading(level), level.open("rb") as file:
            data = nbt.parse(nbt.inflate(file.read(nbt.MAX_BYTES)))["Data"]
            x, z = (
                data["spawn"]["pos"][::2] if "spawn" in data else (data["SpawnX"], data["SpawnZ"])
            )
            return round(x / CHUNK) - DEFAULT_CHUNKS // 2, round(z / CHUNK) - DEFAULT_CHUNKS // 2

    def _driest(self) -> tuple[int, int]:
        """The corner of the chunks of the largest region that have the most dry land."""
        with reading(self.path):
            place = max(self._files, key=lambda place: self._files[place].stat().st_size)
        region, (west, north) = Region(self._files[place]), (REGION * side for side in place)
        places = track([*product(range(REGION), repeat=2)], "Looking for dry land")
        chunks = (region.chunk(west + x, north + z) for x, z in places)
        dry = [bool(chunk) + _dry_columns(chunk) for chunk in chunks]  # sea beats nothing
        totals = sliding_window_view(np.reshape(dry, (REGION, REGION)), (DEFAULT_CHUNKS,) * 2)
        x, z = divmod(int(totals.sum((2, 3)).argmax()), len(totals))
        return west + x, north + z

    def cut(self, box: Box) -> Land:
        """The blocks of a box and of the scenery around it."""
        if not any(self.chunk(*place) for place in _chunks_under(box)):
            raise InputError(
                self.path,
                f"it holds no finished land in the box {','.join(map(str, box))}",
                f"Choose a box where the game was played, such as "
                f"{','.join(map(str, self.default_box()))}.",
            )
        west, north, east, south = np.add(box, [-MARGIN, -MARGIN, MARGIN, MARGIN]).tolist()
        places = _chunks_under((west, north, east, south))
        sections = {
            (x, level, z): section
            for x, z in track(places, "Reading the save")
            for level, section in self.chunk(x, z).items()
            if section.names != ["air"]
        }
        names = sorted({name for each in sections.values() for name in each.names} - {"air"})
        levels = [level for _, level, _ in sections] or [0]
        first = np.array([min(levels), north // CHUNK, west // CHUNK])
        shape = CHUNK * ([max(levels), south // CHUNK, east // CHUNK] - first + 1)
        if shape[0] > MAX_HEIGHT or len(names) > MAX_KINDS:
            raise InputError(
                self.path,
                f"the box is {shape[0]} blocks high and has {len(names)} kinds of block",
                f"Choose one that keeps to {MAX_HEIGHT} and {MAX_KINDS}.",
            )

        numbers = {name: number for number, name in enumerate(["air", *names])}
        blocks = np.zeros(shape, np.uint16)
        for (x, level, z), section in sections.items():
            at = tuple(slice(low, low + CHUNK) for low in CHUNK * ([level, z, x] - first))
            blocks[at] = np.array([numbers[name] for name in section.names])[section.blocks]
        blocks = blocks[:, north % CHUNK :, west % CHUNK :]
        blocks = blocks[:, : south - north + 1, : east - west + 1]
        # The game's y is up, and its z runs south.
        return Land(np.ascontiguousarray(blocks.transpose(1, 2, 0)[::-1]), [*numbers], MARGIN)


def _dry_columns(chunk: Chunk) -> int:
    """How many of a chunk's columns have something other than water as their highest block."""
    bare, dry = np.ones((CHUNK, CHUNK), bool), 0
    for level in sorted(chunk, reverse=True):
        names, blocks = chunk[level]
        if names != ["air"] and bare.any():
            filled = (np.array(names) != "air")[blocks[::-1]]
            tops = np.take_along_axis(blocks[::-1], filled.argmax(0)[None], 0)[0]
            dry += np.sum(bare & np.isin(names, ["air", "water"], invert=True)[tops])
            bare &= ~filled.any(0)
    return dry


def _chunks_under(box: Box) -> list[tuple[int, int]]:
    west, north, east, south = (side // CHUNK for side in box)
    return list(product(range(west, east + 1), range(north, south + 1)))


def _region_files(path: Path) -> dict[tuple[int, int], Path]:
    """The region files by their coordinates, which stand in their names."""
    if not path.exists():
        raise InputError(path, "there is no such file or folder", "Give the folder of a save.")
    folders = [path / name for name in REGION_FOLDERS if (path / name).is_dir()]
    for files in [sorted(folder.iterdir()) for folder in folders] or [[path]]:
        matches = ((NAME.fullmatch(file.name), file) for file in files if file.is_file())
        if found := {(int(match[1]), int(match[2])): file for match, file in matches if match}:
            return found
    if (path / "db").is_dir():
        raise InputError(path, "it is a save of Bedrock Edition", "Convert it to Java Edition.")
    raise InputError(
        path,
        "it neither is nor holds a region file named r.X.Z.mca",
        "Give the unzipped folder of a Java Edition save (1.2 or later), or one of its regions.",
    )
