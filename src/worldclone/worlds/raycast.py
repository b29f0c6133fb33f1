"""The block renderer's inner loops.

Through an upright camera, all samples in one column of the image lie in one vertical plane. So one
walk over the grid's floor plan meets every face they can see, nearest first, and each face covers
a run of rows. A pixel averages four samples on a rotated grid, each from a mip-mapped texture.

A colour is one integer with 16 bits for each of red, green, blue and "solid". One multiplication
then shades it, one addition blends it, and 0 stands for a hole or a sample not yet drawn.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from worldclone.data.episode import Floats, Frames

Packed = NDArray[np.uint64]

SAMPLE_ROWS = (0.375, 0.875, 0.125, 0.625)  # where in its pixel each sample lies, left to right
FULL_LIGHT = 64  # four samples in full light add up to 256 times their colour
TOP_LIGHT, BOTTOM_LIGHT = 64, 32
SIDE_LIGHTS = (46, 60, 38, 53)  # on faces that look east, west, north and south
PLANT_LIGHT = 56
SIDE, TOP = 0, 1
NEAREST = 1e-6  # blocks; keeps a depth that we divide by from zero

# LLVM does the inlining, because Numba's own leaves atomic reference counts in the inner loops.
_inline = njit(forceinline=True, error_model="numpy")


class Voxels(NamedTuple):
    """A scene as arrays. Block 0 is air."""

    grid: NDArray[np.uint16]  # (Y, X, Z)
    lows: NDArray[np.int64]  # (Y, X): only buried blocks lie below
    heights: NDArray[np.int64]  # (Y, X): only air lies above
    see_through: NDArray[np.bool_]  # (blocks,)
    crossed: NDArray[np.bool_]  # (blocks,): two sheets on the diagonals in place of a cube
    texels: Packed  # (blocks, side or top, texels of all mip levels)
    resolution: int  # texels along an edge


class Ray(NamedTuple):
    """The samples of one column. At a depth, they lie over (x + depth * dx, y + depth * dy)."""

    x: float
    y: float
    z: float
    dx: float
    dy: float
    focal: float  # pixels
    horizon: float  # the row, with its fraction, whose sample looks level


class Sheet(NamedTuple):
    """Where a ray meets an upright face."""

    depth: float
    along: float  # its fraction is the place across the texture
    squareness: float  # 1 when seen head-on, 0 when seen edge-on
    light: int


def pack(colours: Floats) -> Packed:
    """Colours (..., 3) from 0 to 1 -> solid packed colours (...)."""
    red, green, blue = np.moveaxis(np.rint(np.clip(colours, 0, 1) * 255).astype(np.int64), -1, 0)
    return np.asarray(red | green << 16 | blue << 32 | 1 << 48, np.uint64)


@_inline
def _row(ray: Ray, z: float, depth: float, first: int, last: int) -> int:
    """The first row in [first, last] whose sample passes below height `z` at a depth."""
    return math.ceil(min(max(ray.horizon + ray.focal * (ray.z - z) / depth, first), last))


@_inline
def _mip_level(resolution: int, footprint: float) -> tuple[int, int]:
    """The start and side of the finest level where a pixel of this size spans under two texels."""
    start, side = 0, resolution
    while side > 1 and side * footprint > 2:
        start += side * side
        side >>= 1
    return start, side


@_inline
def _side(ray: Ray, depth: float, facing: int) -> Sheet:
    """Where a ray meets the side of a cube."""
    if facing < 2:
        return Sheet(depth, ray.y + depth * ray.dy, abs(ray.dx), SIDE_LIGHTS[facing])
    return Sheet(depth, ray.x + depth * ray.dx, abs(ray.dy), SIDE_LIGHTS[facing])


@_inline
def _draw_sheet(
    voxels: Voxels, ray: Ray, line: Packed, rows: tuple[int, int], block: int, sheet: Sheet
) -> None:
    """Fill the empty samples in some rows from a block's side texture."""
    pixel = sheet.depth / ray.focal
    start, side = _mip_level(voxels.resolution, pixel / math.sqrt(sheet.squareness))
    column = start + (int(sheet.along * side) & (side - 1)) * side
    light = np.uint64(sheet.light)
    # Texels below the grid's ceiling, so that they stay positive and truncation rounds down.
    at_row_0 = (voxels.grid.shape[2] - ray.z - ray.horizon * pixel) * side
    per_row = pixel * side
    for row in range(rows[0], rows[1]):
        texel = np.uint64(column + (int(at_row_0 + row * per_row) & (side - 1)))
        if not line[np.uint64(row)]:
            line[np.uint64(row)] = voxels.texels[block, SIDE, texel] * light


@_inline
def _draw_level(
    voxels: Voxels,
    ray: Ray,
    line: Packed,
    rows: tuple[int, int],
    block: int,
    depth: float,
    z: int,
) -> None:
    """Fill the empty samples in some rows from a top or bottom at height `z`, near a depth."""
    drop = ray.z - z
    start, side = _mip_level(voxels.resolution, depth / ray.focal * math.sqrt(depth / abs(drop)))
    light = np.uint64(TOP_LIGHT if drop > 0 else BOTTOM_LIGHT)
    for row in range(rows[0], rows[1]):
        reach = side * ray.focal * drop / (row - ray.horizon)
        u = int(side * ray.x + reach * ray.dx) & (side - 1)
        v = int(side * ray.y + reach * ray.dy) & (side - 1)
        if not line[np.uint64(row)]:
            line[np.uint64(row)] = (
                voxels.texels[block, TOP, np.uint64(start + u * side + v)] * light
            )


@_inline
def _diagonals(ray: Ray, i: int, j: int) -> tuple[float, float]:
    """The depths at which a ray crosses the lines of a cell's two diagonals, nearest first."""
    x, y = i + 0.5 - ray.x, j + 0.5 - ray.y
    one, other = (x + y) / (ray.dx + ray.dy), (x - y) / (ray.dx - ray.dy)
    return (one, other) if one < other else (other, one)


@_inline
def _shows(voxels: Voxels, block: int, neighbour: int) -> bool:
    """Whether a block's face towards a neighbour can be seen."""
    return block != neighbour and voxels.see_through[neighbour]


@_inline
def _trace(voxels: Voxels, ray: Ray, ceiling: float, line: Packed) -> None:
    """Draw every face that the ray's plane meets into `line`, nearest first."""
    grid = voxels.grid
    i, j, eye_level = math.floor(ray.x), math.floor(ray.y), math.floor(ray.z)
    step_i, step_j = (1 if ray.dx > 0 else -1), (1 if ray.dy > 0 else -1)
    pace_x, pace_y = 1 / max(abs(ray.dx), NEAREST), 1 / max(abs(ray.dy), NEAREST)
    exit_x = (i + 1 - ray.x if ray.dx > 0 else ray.x - i) * pace_x
    exit_y = (j + 1 - ray.y if ray.dy > 0 else ray.y - j) * pace_y
    first, last = 0, len(line)  # the rows outside are finished
    near, facing, before_i, before_j = NEAREST, 0, i, j

    while 0 <= i < grid.shape[1] and 0 <= j < grid.shape[0]:
        far = max(min(exit_x, exit_y), near)
        low, height = voxels.lows[j, i], voxels.heights[j, i]
        level = min(max(eye_level, low - 1), height - 1)
        for count in range(low, height):
            z = level + low - count if count <= level else count  # from the eye down, then up
            block = grid[j, i, z]
            if block == 0:
                continue
            if voxels.crossed[block]:
                for depth in _diagonals(ray, i, j):
                    if near < depth < far:
                        rows = (
                            _row(ray, z + 1, depth, first, last),
                            _row(ray, z, depth, first, last),
                        )
                        sheet = Sheet(depth, ray.x + depth * ray.dx, 1.0, PLANT_LIGHT)
                        _draw_sheet(voxels, ray, line, rows, block, sheet)
                continue
            if _shows(voxels, block, grid[before_j, before_i, z]):
                rows = _row(ray, z + 1, near, first, last), _row(ray, z, near, first, last)
                _draw_sheet(voxels, ray, line, rows, block, _side(ray, near, facing))
            if z + 1 < ray.z and _shows(voxels, block, grid[j, i, z + 1] if z + 1 < height else 0):
                rows = _row(ray, z + 1, far, first, last), _row(ray, z + 1, near, first, last)
                _draw_level(voxels, ray, line, rows, block, (near + far) / 2, z + 1)
            elif z > max(ray.z, 0) and _shows(voxels, block, grid[j, i, z - 1]):
                rows = _row(ray, z, near, first, last), _row(ray, z, far, first, last)
                _draw_level(voxels, ray, line, rows, block, (near + far) / 2, z)

        while first < last and line[last - 1]:
            last -= 1
        while first < last and line[first]:
            first += 1
        if _row(ray, max(ceiling, ray.z), far, first, last) == last:
            return  # what is still empty looks over every block that is left

        near, before_i, before_j = far, i, j
        if exit_x < exit_y:
            i, exit_x, facing = i + step_i, exit_x + pace_x, int(step_i > 0)
        else:
            j, exit_y, facing = j + step_j, exit_y + pace_y, 2 + int(step_j > 0)


@njit(cache=True, error_model="numpy")
def _draw_frame(
    voxels: Voxels, sky: Packed, focal: float, horizon: float, eye: Floats, frame: Frames
) -> None:
    height, width, _ = frame.shape
    cos, sin = math.cos(eye[3]), math.sin(eye[3])
    line, total = np.zeros(height, np.uint64), np.zeros(height, np.uint64)
    for column in range(width):
        for sample in range(len(SAMPLE_ROWS)):
            right = (column + (sample + 0.5) / len(SAMPLE_ROWS) - width / 2) / focal
            dx, dy = cos + right * sin, sin - right * cos
            ray = Ray(eye[0], eye[1], eye[2], dx, dy, focal, horizon - SAMPLE_ROWS[sample])
            _trace(voxels, ray, voxels.grid.shape[2], line)
            for row in range(height):
                total[row] += line[row] if line[row] else sky[row] * np.uint64(FULL_LIGHT)
                line[row] = 0
        for row in range(height):
            for channel in range(3):
                frame[row, column, channel] = total[row] >> np.uint64(16 * channel + 8)
            total[row] = 0


@njit(cache=True, nogil=True)
def render(
    voxels: Voxels, sky: Packed, focal: float, horizon: float, eyes: Floats, frames: Frames
) -> None:
    """Draw eyes (N, 4) into frames (N, H, W, 3), over a sky (H,) with one colour for each row."""
    for index in range(len(eyes)):
        _draw_frame(voxels, sky, focal, horizon, eyes[index], frames[index])
