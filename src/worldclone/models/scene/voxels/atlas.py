"""The voxels laid out for drawing on a CPU: each brick whole, so that one look-up finds a cell."""

from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from worldclone.models.scene.voxels.grid import BRICK, Grid

Words = NDArray[np.int32]

ACROSS = BRICK + 1
"""Vertices along the side of a brick."""
ROW, FILLED = 128, 126
"""The words of a brick: its voxels by x, y and z, and from `FILLED` on a bit for each cell that has
some density."""
NO_BOX = 0o070707


class Atlas(NamedTuple):
    """The first four are as in `Grid`."""

    cell: NDArray[np.float32]
    samples: Words
    bounds: NDArray[np.float32]
    shape: Words
    starts: Words
    """(L + 1,): each level's first row of `bricks`."""
    bricks: Words
    """(n, 2): an entry as in `Grid`, and the box about the brick's filled cells. Its octal digits,
    from the lowest, are where it begins and ends in x, in y and in z."""
    rows: Words
    """(rows, ROW), with a voxel's four bytes as one word."""


def build_atlas(grid: Grid, voxels: NDArray[np.int8]) -> Atlas:
    rows = np.zeros((len(grid.slots), ROW), np.int32)
    boxes = _fill(grid, voxels.view(np.int32)[:, 0], rows)
    own = np.append(boxes, np.int32(NO_BOX))[np.maximum(grid.bricks, -1)]
    return Atlas(*grid[:4], grid.starts[:, 0].copy(), np.column_stack([grid.bricks, own]), rows)


@numba.njit(cache=True)
def _fill(grid: Grid, voxels: Words, rows: Words) -> Words:
    """Returns the rows' boxes."""
    boxes, first_of_sky = np.empty(len(rows), np.int32), grid.starts[-2, 1]
    for row in range(len(rows)):
        x0 = y0 = z0 = 7
        x1 = y1 = z1 = 0
        for slot in range(BRICK**3):
            cell = grid.slots[row, slot]
            if cell < 0:
                continue
            x, y, z, densest = slot >> 4, slot >> 2 & 3, slot & 3, 0
            for corner in range(8):
                voxel = voxels[grid.corners[cell, corner >> 1] + (corner & 1)]
                column = (x + (corner >> 2)) * ACROSS + y + (corner >> 1 & 1)
                rows[row, column * ACROSS + z + (corner & 1)] = voxel
                densest = max(densest, voxel >> 24)
            if densest or cell >= first_of_sky:
                rows[row, FILLED + (slot >> 5)] |= 1 << (slot & 31)
                x0, y0, z0 = min(x0, x), min(y0, y), min(z0, z)
                x1, y1, z1 = max(x1, x + 1), max(y1, y + 1), max(z1, z + 1)
        boxes[row] = x0 | x1 << 3 | y0 << 6 | y1 << 9 | z0 << 12 | z1 << 15
    return boxes
