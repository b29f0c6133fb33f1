"""Finding the ground of a scene, and where on it a walker fits."""

from __future__ import annotations

import heapq
import math

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy import ndimage

from worldclone.data.episode import Floats
from worldclone.data.errors import InputError
from worldclone.worlds.floor import Floor, Pose
from worldclone.worlds.mesh.contact import STEEPEST, Buckets, sort_into_buckets, support, touches
from worldclone.worlds.mesh.model import area_vectors

# The walker, in metres.
RADIUS = 0.2
HEIGHT = 1.35
CLEARANCE = 0.06  # it passes over what is lower, such as a rug or a scan's noise
CLIMB = 0.24  # the highest stair

CELL = 0.05  # metres, of the height map
PLAN_CELLS = 4  # of those along a cell of the floor plan
HOLE_CELLS = 6  # a hole in the floor is bridged if no point of it is farther from its edge
LEAST_PLATFORM = 3.0  # square metres; smaller raised ground is a thing, such as a pallet
LEAST_ROOM = 0.25  # square metres over which the walker's centre can move
FLOOR_SHARE = 0.25  # of the largest level's area, for a lower level to be taken as the floor
OPEN_SHARE = 0.1  # of a floor has room above it, unlike the underside of a slab
MAX_SIDE = 150.0  # metres
ADVICE = "Check that it is a room or a place to walk in, and give its up axis and scale."

Mask = NDArray[np.bool_]


class Ground(Floor):
    """The largest connected ground. The plan guides the explorer; the triangles stop the walker.

    Each point has one height: where storeys overlap, that nearest to the main floor's.
    """

    def __init__(self, triangles: Floats, source: str) -> None:
        flat, levels = _levels(triangles, source)
        margin = PLAN_CELLS * CELL
        corner = (np.floor(flat[..., :2].min((0, 1)) / margin) - 2) * margin
        cells = np.ceil((flat[..., :2].max((0, 1)) - corner) / margin).astype(int) + 2
        if cells.max() * margin > MAX_SIDE:
            raise InputError(
                source,
                f"its ground is {cells.max() * margin:.0f} m across",
                f"Cut it to {MAX_SIDE:g} m, or give its scale.",
            )
        self._corner = float(corner[0]), float(corner[1])
        self._scene = sort_into_buckets(triangles - np.append(corner, 0), cells * margin)
        columns, rows = (PLAN_CELLS * cells).tolist()
        for level, area in levels:
            heights, bridged = _flood(self._scene, rows, columns, level)
            ground, self.level = _walkable(heights, bridged, level)
            if ground.sum() * CELL**2 > OPEN_SHARE * area:
                break
        else:
            raise InputError(source, "it has no floor with room above it", ADVICE)

        nearest = ndimage.distance_transform_edt(~ground, return_indices=True)[1]
        heights = heights[tuple(nearest)]
        across = 2 * round(RADIUS / CELL) + 1
        self._lows = ndimage.maximum_filter(heights, across + 2) + CLEARANCE
        self._lows = np.minimum(self._lows, heights + CLIMB + CLEARANCE)
        rises = np.where(abs(heights - self.level) < CLEARANCE, 0, heights - self.level)
        self._rises = ndimage.uniform_filter(rises, across)  # stairs carry the eye like a ramp
        self._highs = heights + HEIGHT
        ledges = ndimage.morphological_gradient(heights, 3) > CLIMB + CLEARANCE
        firm = ndimage.binary_erosion(ground & ~ledges, iterations=2)
        free = _largest(_free(self._scene, firm, RADIUS, self._lows, self._highs))
        if free.sum() * CELL**2 < LEAST_ROOM:
            raise InputError(source, "a walker fits nowhere on its floor", ADVICE)
        self._reached = ndimage.binary_dilation(free, np.ones((3, 3))) & firm
        self.highest = float(heights[free].max())

        covered = ndimage.binary_dilation(free, iterations=round(RADIUS / CELL)) & ground
        middle = slice(PLAN_CELLS // 2, None, PLAN_CELLS)
        super().__init__(~covered[middle, middle], self._corner, margin, RADIUS)

    def fits(self, x: float, y: float) -> bool:
        """Whether a walker here stands on the ground, and no triangle reaches into it."""
        x, y = x - self._corner[0], y - self._corner[1]
        rows, columns = self._reached.shape
        if not (0 <= y < rows * CELL and 0 <= x < columns * CELL):
            return False
        at = int(y / CELL), int(x / CELL)
        return bool(self._reached[at]) and not touches(
            self._scene, x, y, RADIUS, self._lows[at], self._highs[at]
        )

    def allows(self, start: Pose, end: Pose) -> bool:
        """Whether the walker fits at a step's end, and on the way if it could pass a wall."""
        parts = max(math.ceil(math.dist(start[:2], end[:2]) / (1.5 * RADIUS)), 1)
        dx, dy = (end.x - start.x) / parts, (end.y - start.y) / parts
        return all(self.fits(end.x - k * dx, end.y - k * dy) for k in range(parts))

    def section(self, height: float) -> Mask:
        """The height map's cells (Y, X) in which something stands so high above the ground."""
        at = self.level + self._rises + height
        return ~_free(self._scene, np.ones(at.shape, bool), CELL, at, at + CELL)

    def heights(self, places: Floats) -> Floats:
        """Places (N, 2) -> the height (N,) at which the ground carries a walker."""
        at = ((places - self._corner) / CELL - 0.5).T[::-1]
        return self.level + ndimage.map_coordinates(self._rises, at, order=1, mode="nearest")


def _levels(triangles: Floats, source: str) -> tuple[Floats, list[tuple[float, float]]]:
    """The triangles that could bear a walker; from below, each height of many, and their area."""
    normals = area_vectors(triangles)
    areas = np.linalg.norm(normals, axis=1)
    is_flat = abs(normals[:, 2]) > math.cos(STEEPEST) * areas
    if not is_flat.any():
        raise InputError(source, "it has no level surface", ADVICE)
    flat = triangles[is_flat]
    levels, index = np.unique(np.rint(flat[..., 2].mean(1) / (CLIMB / 2)), return_inverse=True)
    totals = np.bincount(index, areas[is_flat])
    large = totals >= FLOOR_SHARE * totals.max()
    return flat, [*zip((levels[large] * CLIMB / 2).tolist(), totals[large].tolist(), strict=True)]


@njit(cache=True)
def _flood(scene: Buckets, rows: int, columns: int, level: float) -> tuple[Floats, Mask]:
    """Spread from a level over stairs and holes -> heights (Y, X) or NaN, and which are holes."""
    heights, bridged = np.full((rows, columns), np.nan), np.zeros((rows, columns), np.bool_)
    queue = [(0, 0.0, 0, 0, 0.0)][:0]  # cells into a hole, height from the level, row, column, z
    for row in range(1, rows - 1):
        for column in range(1, columns - 1):
            x, y = (column + 0.5) * CELL, (row + 0.5) * CELL
            z = support(scene, x, y, level - CLIMB, level + CLIMB)
            if z > -math.inf and _has_room(scene, x, y, z):
                heights[row, column] = z
                queue.append((0, 0.0, row, column, z))
    heapq.heapify(queue)
    done = np.zeros((rows, columns), np.bool_)
    while queue:
        gap, _, row, column, z = heapq.heappop(queue)
        if done[row, column]:
            continue
        done[row, column], heights[row, column], bridged[row, column] = True, z, gap > 0
        for j, i in ((row + 1, column), (row - 1, column), (row, column + 1), (row, column - 1)):
            if not (0 < j < rows - 1 and 0 < i < columns - 1 and np.isnan(heights[j, i])):
                continue
            x, y = (i + 0.5) * CELL, (j + 0.5) * CELL
            found = support(scene, x, y, z - CLIMB, z + CLIMB)
            further, there = (0, found) if found > -math.inf else (gap + 1, z)
            if further <= HOLE_CELLS and _has_room(scene, x, y, there):
                heapq.heappush(queue, (further, abs(there - level), j, i, there))
    return heights, bridged


@njit(cache=True)
def _has_room(scene: Buckets, x: float, y: float, z: float) -> bool:
    """Whether a height is open above: the next stair may be near, but must not cover it."""
    covered = support(scene, x, y, z + CLEARANCE, z + CLIMB) > z
    return not covered and not touches(scene, x, y, CELL / 2, z + CLIMB, z + HEIGHT)


def _walkable(heights: Floats, bridged: Mask, level: float) -> tuple[Mask, float]:
    """Without what overhangs an edge or lies on small things -> ground (Y, X), its usual height."""
    solid = ~np.isnan(heights) & ~bridged
    on_level = solid & (abs(heights - level) <= CLIMB)
    if not on_level.any():
        return on_level, level
    level = float(np.median(heights[on_level]))
    ground = solid | (bridged & ndimage.binary_closing(solid, np.ones((3, 3)), HOLE_CELLS))
    raised, _ = ndimage.label(ground & (heights - level > CLEARANCE))
    is_thing = np.bincount(raised.ravel()) * CELL**2 < LEAST_PLATFORM
    is_thing[0] = False
    return ground & ~is_thing[raised], level


@njit(cache=True)
def _free(scene: Buckets, ground: Mask, radius: float, lows: Floats, highs: Floats) -> Mask:
    """The cells of the ground (Y, X) in whose middle a cylinder touches nothing."""
    free = ground.copy()
    for j in range(free.shape[0]):
        for i in range(free.shape[1]):
            x, y = (i + 0.5) * CELL, (j + 0.5) * CELL
            free[j, i] = free[j, i] and not touches(scene, x, y, radius, lows[j, i], highs[j, i])
    return free


def _largest(mask: Mask) -> Mask:
    labels, _ = ndimage.label(mask)
    return mask & (labels == np.bincount(labels.ravel(), mask.ravel()).argmax())
