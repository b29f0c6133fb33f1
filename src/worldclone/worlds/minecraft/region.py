"""Region files (Anvil, since Java Edition 1.2): 32×32 chunks, each a stack of 16³ sections."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldclone.data.errors import InputError
from worldclone.extras import needing
from worldclone.worlds.minecraft import nbt

CHUNK = 16  # blocks along a chunk or a section
REGION = 32  # chunks along a region
SECTOR = 4096  # bytes
BLOCKS = CHUNK**3
GZIP, ZLIB, RAW, LZ4, IN_OWN_FILE = 1, 2, 3, 4, 128
PADDED_SINCE = 2529  # the data version (in 1.16) from which no index spans two words
UNFINISHED = {  # the stages before a chunk has its trees
    *("empty", "structure_starts", "structure_references", "biomes", "noise", "surface"),
    *("carvers", "liquid_carvers", "base", "carved", "liquid_carved"),
}
NAME = re.compile(r"r\.(-?\d{1,6})\.(-?\d{1,6})\.mca", re.IGNORECASE)


class Section(NamedTuple):
    """16³ blocks."""

    names: list[str]
    blocks: NDArray[np.integer]  # (y, z, x) in the game's axes, indexing `names`


@contextmanager
def reading(path: Path, part: str = "it") -> Iterator[None]:
    """Turn whatever a damaged file causes into one refusal."""
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(path, f"{error.strerror}", "Make the save readable.") from error
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            path,
            f"{part} is damaged ({error})",
            "Close the game and copy the save again, or choose another box.",
        ) from error


class Region:
    """One file, of which only the header and the chunks asked for are read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path), path.open("rb") as file:
            header = file.read(SECTOR) or bytes(SECTOR)  # the game leaves empty files behind
            if len(header) < SECTOR:
                raise ValueError("it ends within its header")
        self._sectors = np.frombuffer(header, ">u4").reshape(REGION, REGION) >> 8

    def chunk(self, x: int, z: int) -> dict[int, Section]:
        """The sections, by level, at a chunk's coordinates. Empty if it was never finished."""
        sector = int(self._sectors[z % REGION, x % REGION])
        if not sector:
            return {}
        with reading(self.path, f"its chunk ({x}, {z})"), self.path.open("rb") as file:
            file.seek(sector * SECTOR)
            length = int.from_bytes(file.read(4))
            stored = file.read(min(length, nbt.MAX_BYTES))
            if not 0 < length == len(stored):
                raise ValueError("it lies outside the file")
            method, packed = stored[0] & ~IN_OWN_FILE, stored[1:]
            if stored[0] & IN_OWN_FILE:
                with self.path.with_name(f"c.{x}.{z}.mcc").open("rb") as own:
                    packed = own.read(nbt.MAX_BYTES)
            if method == LZ4:
                raise InputError(
                    self.path,
                    "its chunks are packed with LZ4",
                    "Set region-file-compression=deflate in server.properties, and start the "
                    "server once with --recreateRegionFiles.",
                )
            if method not in (GZIP, ZLIB, RAW):
                raise ValueError(f"it is packed by the unknown method {method}")
            return sections_of(nbt.parse(packed if method == RAW else nbt.inflate(packed)))


def sections_of(root: dict[str, Any]) -> dict[int, Section]:
    """A chunk's NBT in any of its three layouts -> its sections by level."""
    chunk = root.get("Level", root)  # 1.18 dropped the wrapper
    if chunk.get("Status", "").removeprefix("minecraft:") in UNFINISHED:
        return {}
    padded = root.get("DataVersion", 0) >= PADDED_SINCE
    sections = {}
    for section in chunk["sections"] if "sections" in chunk else chunk["Sections"]:
        level = int(np.int8(section["Y"]))
        if states := section.get("block_states"):  # since 1.18
            sections[level] = _paletted(states["palette"], states.get("data"), padded)
        elif "Palette" in section:  # since 1.13
            sections[level] = _paletted(section["Palette"], section["BlockStates"], padded)
        elif "Blocks" in section:
            sections[level] = _numbered(section)
    return sections


def _paletted(palette: list[Any], words: Any, padded: bool) -> Section:
    """Indices into a palette, packed from the low bits of 64-bit words."""
    if not 0 < len(palette) <= BLOCKS:
        raise ValueError(f"a palette has {len(palette)} entries")
    names = [_block_name(entry).removeprefix("minecraft:") for entry in palette]
    if len(names) == 1:
        return Section(names, np.zeros((CHUNK,) * 3, np.uint16))
    width = max((len(names) - 1).bit_length(), 4)
    bits = np.unpackbits(words[:BLOCKS].astype("<i8").view(np.uint8), bitorder="little")
    if padded:
        bits = bits.reshape(-1, 64)[:, : 64 // width * width].ravel()
    indices = bits[: BLOCKS * width].reshape(BLOCKS, width) @ (1 << np.arange(width))
    if indices.max() >= len(names):
        raise ValueError("a block is not in its palette")
    return Section(names, indices.reshape((CHUNK,) * 3))


def _block_name(entry: str | dict[str, Any]) -> str:
    """From 26.3 an entry is a name or `{id, properties}`. A list of both wraps the names."""
    if isinstance(entry, str):
        return entry
    return entry.get("id") or entry.get("") or entry["Name"]


def _numbered(section: dict[str, Any]) -> Section:
    """Before 1.13 a block is a number of up to 12 bits and a variant of 4."""
    with needing("a save from before 1.13", "minecraft"):
        from anvil.legacy import LEGACY_ID_MAP

    def halves(key: str) -> NDArray[np.int64]:
        packed = section.get(key, np.zeros(BLOCKS // 2, int))[:BLOCKS].astype(int)
        return np.column_stack([packed & 15, packed >> 4]).reshape(BLOCKS)

    codes = halves("Add") << 12 | section["Blocks"].reshape(BLOCKS).astype(int) << 4
    kinds, indices = np.unique(codes | halves("Data"), return_inverse=True)
    names = []
    for number, variant in (divmod(kind, 16) for kind in kinds.tolist()):
        # The table lacks some variants that only turn a block, which are in the higher bits.
        keys = (f"{number}:{variant & mask}" for mask in (15, 7, 3, 0))
        known = (LEGACY_ID_MAP[key][0] for key in keys if key in LEGACY_ID_MAP)
        names.append(next(known, f"number {number}"))
    return Section(names, indices.reshape((CHUNK,) * 3))
