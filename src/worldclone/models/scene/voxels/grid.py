"""Where the voxels are, and the tables that find them from a point in space.

Each level has its own colours and densities, and is seen only in its own range of depths. A ray
takes one sample a cell, and passes from the finest level to the coarsest and then to the sky. So a
cell is about as large as the pixel that shows it, whether it is near or far: close-ups are sharp,
distant textures do not alias, and fine levels exist only beside the ground that was walked.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from worldclone.models.scene.voxels.cells import STRIDES, Keys, unpack, vertices

BRICK = 4
"""Cells along the side of a brick, which is the unit in which empty space is skipped."""
MOST_BRICKS = 1 << 26
"""In the box about one level."""
DENSITY = 12.0
"""A voxel is red, green, blue and density, each from -1 to 1. This is the largest density's optical
thickness across one cell."""
OPAQUE = 0.06
"""A sample that would leave less of a ray's light than this takes it all."""
SKY_DEPTH = 1e6


class Level(NamedTuple):
    cell: float
    """The side of a cell, in the units of the poses."""
    first: int
    last: int
    """Its samples lie at depths (k + ½)·cell, for first ≤ k < last. The sky is a last level with no
    samples but one, on a sphere of radius `last` cells about the eye."""
    cells: Keys


class Grid(NamedTuple):
    """L levels of C cells and V vertices in all, numbered level after level."""

    cell: NDArray[np.float32]
    """(L,)."""
    samples: NDArray[np.int32]
    """(L, 2): first and last."""
    bounds: NDArray[np.float32]
    """(L, 2, 8): where each level's box of bricks begins, and just under its size, in cells."""
    shape: NDArray[np.int32]
    """(L, 3): its size, in bricks."""
    starts: NDArray[np.int32]
    """(L + 1, 3): each level's first entry of `bricks`, first cell and first vertex."""
    bricks: NDArray[np.int32]
    """All the boxes: a row of `slots`, or minus the Chebyshev distance to a brick that has one."""
    slots: NDArray[np.int32]
    """(rows, BRICK³): a cell, or -1."""
    corners: NDArray[np.int32]
    """(C, 4): a cell's lower vertices, by x and then y. Each is followed by the one above it."""


def build_grid(levels: Sequence[Level]) -> Grid:
    parts: list[tuple[Any, ...]] = []
    starts, rows = [np.zeros(3, np.int64)], 0
    for level in levels:
        _, first_cell, first_vertex = starts[-1]
        low, box, slots = bricks_of(level.cells)
        box[box >= 0] += rows
        slots[slots >= 0] += first_cell
        points = vertices(level.cells)
        corners = np.empty((len(level.cells), 4), np.int32)
        _find_corners(level.cells, points, int(first_vertex), corners)
        parts.append((low[None], np.array([box.shape]), box.ravel(), slots, corners))
        starts.append(starts[-1] + (box.size, len(corners), len(points)))
        rows += len(slots)
    low, shape, *tables = (np.concatenate(x, dtype=np.int32) for x in zip(*parts, strict=True))
    cell = np.array([level.cell for level in levels], np.float32)
    samples = np.array([(level.first, level.last) for level in levels], np.int32)
    bounds = np.zeros((len(levels), 2, 8), np.float32)
    bounds[:, 0, :3], bounds[:, 1, :3] = low, np.nextafter(BRICK * shape, 0, dtype=np.float32)
    return Grid(cell, samples, bounds, shape, np.array(starts, np.int32), *tables)


@numba.njit(cache=True)
def _find_corners(cells: Keys, points: Keys, first: int, corners: NDArray[np.int32]) -> None:
    """Both are sorted, so one pass over them finds each column."""
    at = np.zeros(4, np.int64)
    for n in range(len(cells)):
        for column in range(4):
            wanted = cells[n] + (column >> 1) * STRIDES[0] + (column & 1) * STRIDES[1]
            while points[at[column]] < wanted:
                at[column] += 1
            corners[n, column] = first + at[column]


def bricks_of(cells: Keys) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.int32]]:
    """One level's `low`, its box of bricks, and their slots."""
    if not len(cells):
        return np.zeros(3, np.int32), np.full((1, 1, 1), -1, np.int32), np.zeros((0, 64), np.int32)
    places = unpack(cells).T.copy()
    low = places.min(1) // BRICK * BRICK
    places -= low[:, None]
    empty = np.ones(places.max(1) // BRICK + 1, bool)
    where = np.ravel_multi_index(tuple(places // BRICK), empty.shape)
    empty.ravel()[where] = False
    box = -ndimage.distance_transform_cdt(empty, "chessboard")
    slots = np.full((np.count_nonzero(~empty), BRICK**3), -1, np.int32)
    box[~empty] = np.arange(len(slots))
    x, y, z = places & BRICK - 1
    slots[box.ravel()[where], (x * BRICK + y) * BRICK + z] = np.arange(len(cells), dtype=np.int32)
    return low, box, slots
