"""Where a player can walk in a level, over stairs and drops. Lengths are in map units."""

from __future__ import annotations

import math

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage, sparse

from worldclone.data.episode import Floats
from worldclone.worlds.doom.level import IMPASSABLE, OBSTACLES, Level
from worldclone.worlds.floor import Cell, Floor, Pose

CELL = 16.0
HALF_WIDTH, HEIGHT, CLIMB = 16, 56, 24  # of the player, who is square
MARGIN = 3  # stays free around a player in a cell's middle


class Terrain(Floor):
    """The part of a level that held the most things, of those in which every way has a way back.

    It closes the level's drops that lead out of that part.
    """

    def __init__(self, level: Level) -> None:
        corner = level.segments.min((0, 1)) // CELL * CELL - 2 * CELL
        columns, rows = ((level.segments.max((0, 1)) - corner) // CELL + 3).astype(int)
        xs, ys = (
            at + (np.arange(n) + 0.5) * CELL for at, n in zip(corner, (columns, rows), strict=True)
        )
        sectors = _sectors_at(level, xs, ys)
        across, along = ((level.landmarks - corner) // CELL).astype(int).T
        closing = True
        while closing:  # a closed drop takes the room of those who leaned over it
            floors = _floors(level, sectors, xs, ys)
            parts = _strong_components(floors)
            held = parts[along.clip(0, rows - 1), across.clip(0, columns - 1)]
            inside = parts == np.bincount(held[held >= 0]).argmax()
            standing = inside & (floors == level.sectors["floor"][sectors])
            closing = _close_drops(level, sectors[standing])

        near = ndimage.binary_dilation(inside, np.ones((3, 3))) & (sectors >= 0)
        box = ndimage.find_objects(ndimage.binary_dilation(near).astype(int))[0]
        floors, cells = floors[box], np.argwhere(inside[box]).tolist()
        self._floors = {(i, j): float(floors[j, i]) for j, i in cells}
        west, south = (corner + CELL * np.array([box[1].start, box[0].start])).tolist()
        super().__init__(~near[box], (west, south), CELL, HALF_WIDTH * math.sqrt(2))

    def fits(self, x: float, y: float) -> bool:
        """Whether a player fits in the middle of this point's cell."""
        return self.cell_at(x, y) in self._floors

    def exits(self, cell: Cell) -> list[Cell]:
        """Down any drop, and up a stair."""
        highest = self._floors[cell] + CLIMB
        return [near for near in super().exits(cell) if self._floors[near] <= highest]

    def random_pose(self, rng: np.random.Generator) -> Pose:
        """Near the middle of any cell."""
        middle = self.centre(self.roomy_cells[rng.integers(len(self.roomy_cells))])
        x, y = (middle + rng.uniform(-MARGIN, MARGIN, 2)).tolist()
        return Pose(x, y, rng.uniform(-math.pi, math.pi))


def _close_drops(level: Level, kept: NDArray[np.int64]) -> bool:
    """Make every drop impassable that ends in none of some sectors -> whether any was open."""
    heights = level.sectors["floor"].astype(int)[level.beside]
    lower = np.take_along_axis(level.beside, heights.argmin(1)[:, None], 1)[:, 0]
    is_open = (level.beside >= 0).all(1) & (level.lines["flags"] & IMPASSABLE == 0)
    no_return = is_open & (np.ptp(heights, axis=1) > CLIMB) & ~np.isin(lower, kept)
    level.lines["flags"][no_return] |= IMPASSABLE
    return bool(no_return.any())


def _sectors_at(level: Level, xs: Floats, ys: Floats) -> NDArray[np.int64]:
    """(Y, X): the sector east of the nearest line to the west, or -1."""
    (x1, y1), (x2, y2) = level.segments.transpose(1, 2, 0)
    east = np.where(y2 > y1, *level.beside.T)
    rows = []
    for y in ys + 0.01:  # clear of the vertices, which are whole numbers
        cut = np.flatnonzero((y1 < y) != (y2 < y))
        at = x1[cut] + (y - y1[cut]) * (x2 - x1)[cut] / (y2 - y1)[cut]
        order = at.argsort()
        rows.append(np.append(-1, east[cut[order]])[np.searchsorted(at[order], xs)])
    return np.array(rows)


def _floors(level: Level, sectors: NDArray[np.int64], xs: Floats, ys: Floats) -> Floats:
    """(Y, X): the highest floor that a player touches, or NaN where there is no room for one."""
    rows, columns = np.nonzero(sectors >= 0)
    x, y, reach = xs[columns], ys[rows], HALF_WIDTH + MARGIN
    floors, ceilings = (level.sectors[key].astype(float) for key in ("floor", "ceiling"))
    low, high = floors[sectors[rows, columns]], ceilings[sectors[rows, columns]]
    squares = shapely.box(x - reach, y - reach, x + reach, y + reach)
    cells, lines = shapely.STRtree(shapely.linestrings(level.segments)).query(squares, "intersects")
    is_wall = (level.beside < 0).any(1) | (level.lines["flags"] & IMPASSABLE > 0)
    np.maximum.at(low, cells, np.where(is_wall, np.inf, floors[level.beside].max(1))[lines])
    np.minimum.at(high, cells, ceilings[level.beside].min(1)[lines])
    for (thing_x, thing_y), kind in zip(level.things["place"], level.things["kind"], strict=True):
        if kind in OBSTACLES:
            low[np.maximum(abs(x - thing_x), abs(y - thing_y)) < reach + OBSTACLES[kind]] = np.inf
    grid = np.full(sectors.shape, np.nan)
    grid[rows, columns] = np.where(high - low >= HEIGHT, low, np.nan)
    return grid


def _strong_components(floors: Floats) -> NDArray[np.int64]:
    """(Y, X): one number for cells that lead to each other, and -1 where there is no room."""
    flat, width = floors.ravel(), floors.shape[1]
    cells = np.flatnonzero(~np.isnan(flat))
    starts, ends = np.repeat(cells, 4), np.add.outer(cells, [1, -1, width, -width]).ravel()
    passable = flat[ends] - flat[starts] <= CLIMB
    edges = starts[passable], ends[passable]
    graph = sparse.coo_array((np.ones(passable.sum()), edges), (flat.size, flat.size))
    labels = sparse.csgraph.connected_components(graph, connection="strong")[1]
    return np.where(np.isnan(floors), -1, labels.reshape(floors.shape))
