"""The levels and their voxels as arrays, and how they are refined and pruned."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import Floats
from worldclone.models.scene.compiled import Values
from worldclone.models.scene.voxels import cells
from worldclone.models.scene.voxels.atlas import Atlas, build_atlas
from worldclone.models.scene.voxels.cells import BIAS, BITS, Keys
from worldclone.models.scene.voxels.grid import BRICK, DENSITY, MOST_BRICKS, Grid, Level, build_grid

Bytes = NDArray[np.int8]

PIECE_VOXELS = 1 << 20
CHILDREN = 11
"""About as many voxels of the finer level come of each cell that is split."""
FEWEST_SAMPLES = 4
"""Of a level, in the cells that it was split from."""


@dataclass(frozen=True)
class Field:
    levels: Sequence[Level]
    """Finest first, and the sky last."""
    voxels: Bytes
    """(V, 4), from -127 to 127."""

    @staticmethod
    def of_fog(
        low: Floats, high: Floats, cell: float, samples: int, sky: int, fog: float
    ) -> "Field":
        """One level that fills a box (3,), (3,) with grey of the optical thickness `fog` a cell."""
        box = cells.box(np.floor(low / cell).astype(int), np.ceil(high / cell).astype(int))
        levels = [Level(cell, 0, samples, box), Level(1.0, 0, sky, cells.sphere(sky))]
        voxels = np.zeros((sum(len(cells.vertices(x.cells)) for x in levels), 4), np.int8)
        voxels[:, 3] = max(1, round(127 * fog / DENSITY))
        return Field(levels, voxels)

    @staticmethod
    def of_floats(levels: Sequence[Level], values: Values) -> "Field":
        pieces = np.array_split(values, 1 + len(values) // PIECE_VOXELS)
        return Field(levels, np.concatenate([np.rint(127 * x).astype(np.int8) for x in pieces]))

    def floats(self) -> Values:
        return self.voxels * np.float32(1 / 127)

    @cached_property
    def grid(self) -> Grid:
        return build_grid(self.levels)

    @cached_property
    def atlas(self) -> Atlas:
        return build_atlas(self.grid, self.voxels)

    def drop_atlas(self) -> None:
        """Frees its memory, until the next drawing."""
        vars(self).pop("atlas", None)

    def scaled(self, factor: float) -> "Field":
        return Field([x._replace(cell=x.cell * factor) for x in self.levels], self.voxels)

    def refined(self, depths: Values, samples: int, room: int) -> "Field":
        """Without the cells that nothing sees, and with a level of half the finest one's cells.

        `depths` (C, 2) are the least and the greatest from which each cell is seen. The new level
        takes the first `samples` of the finest, or fewer if it would outgrow `room` voxels. There
        is none if that leaves it next to nothing.
        """
        parts: list[tuple[Level, Bytes]] = []
        for level, points, voxels, seen in self._parts(depths):
            if not parts and (taken := _nearest_samples(level, seen[:, 0], samples, room)):
                near = cells.children(level.cells[seen[:, 0] < taken * level.cell])
                finer = _resample(points, voxels, cells.vertices(near), 1)
                parts.append((Level(level.cell / 2, 0, 2 * taken, near), finer))
                level = level._replace(first=taken)
            # A margin lets surfaces move, and closes the gaps between the rays that were cast.
            kept = cells.dilate(level.cells[seen[:, 1] > level.first * level.cell])
            if len(kept) or not parts:
                own = _resample(points, voxels, cells.vertices(kept), 0)
                parts.append((level._replace(cells=kept), own))
        return self._with_sky(parts)

    def pruned(self, depths: Values) -> "Field":
        """Without the cells that are empty, or not even beside one that is seen."""
        parts = []
        for level, points, voxels, seen in self._parts(depths):
            filled = cells.dilate(points[voxels[:, 3] > 0], (-1, 0))
            beside = cells.dilate(level.cells[seen[:, 1] > 0])
            kept = cells.common(cells.common(level.cells, filled), beside)
            parts.append(
                (level._replace(cells=kept), _resample(points, voxels, cells.vertices(kept), 0))
            )
        return self._with_sky(parts)

    def _parts(self, depths: Values) -> Iterator[tuple[Level, Keys, Bytes, Values]]:
        """Each level but the sky, with its vertices, their voxels and its cells' depths."""
        cell = vertex = 0
        for level in self.levels[:-1]:
            points = cells.vertices(level.cells)
            yield (
                level,
                points,
                self.voxels[vertex:][: len(points)],
                depths[cell:][: len(level.cells)],
            )
            cell, vertex = cell + len(level.cells), vertex + len(points)

    def _with_sky(self, parts: list[tuple[Level, Bytes]]) -> "Field":
        sky = self.levels[-1]
        levels, voxels = zip(
            *parts, (sky, self.voxels[-len(cells.vertices(sky.cells)) :]), strict=True
        )
        return Field(levels, np.concatenate(voxels))


def _nearest_samples(level: Level, nearest: Values, most: int, room: int) -> int:
    """How many of a level's first samples see no more cells than can be split within `room`."""
    corners = cells.unpack(level.cells[:: 1 + len(level.cells) // PIECE_VOXELS])
    # Half the limit leaves room for the margins of later rounds.
    if not len(corners) or np.prod(2 * np.ptp(corners, axis=0) / BRICK + 1) > MOST_BRICKS / 2:
        return 0
    counts = np.bincount(
        (nearest[nearest < most * level.cell] / level.cell).astype(int), None, most
    )
    needed = CHILDREN * counts.cumsum()[: min(most, level.last)]
    taken = int(np.searchsorted(needed, room, "right"))
    return taken if taken >= FEWEST_SAMPLES and needed[taken - 1] else 0


@numba.njit(cache=True)
def _resample(points: Keys, voxels: Bytes, wanted: Keys, halved: int) -> Bytes:
    """The voxels at other vertices, of the same grid or (1) of one with cells of half the size. A
    vertex with none to draw on is empty, in the colour of the next one."""
    out, cursors = np.empty((len(wanted), 4), np.int8), np.zeros(8, np.int64)
    total, mask = np.empty(4, np.float32), 2 * BIAS - 1
    for n, key in enumerate(wanted):
        x, y, z = key >> 2 * BITS, key >> BITS & mask, key & mask
        odd, count = halved * ((x & 1) << 2 | (y & 1) << 1 | z & 1), 0
        shift = halved * BIAS // 2
        x, y, z = (x >> halved) + shift, (y >> halved) + shift, (z >> halved) + shift
        total[:] = 0
        for corner in range(8):
            if corner & ~odd:
                continue
            source = (
                x + (corner >> 2) << 2 * BITS | y + (corner >> 1 & 1) << BITS | z + (corner & 1)
            )
            row = min(cursors[corner] + 1, len(points) - 1)
            if points[row] != source:
                row = min(np.searchsorted(points, source), len(points) - 1)
            cursors[corner], count = row, count + 1
            for channel in range(3 + (points[row] == source)):
                total[channel] += voxels[row, channel]
        total[3] /= 1 + halved  # a ray takes twice as many samples
        for channel in range(4):
            out[n, channel] = round(total[channel] / count)
    return out
