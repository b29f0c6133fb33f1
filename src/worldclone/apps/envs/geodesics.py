"""Shortest paths over free ground. Points are complex numbers, and lengths are in steps."""

from collections.abc import Callable
from math import gcd

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, dijkstra

from worldclone.data.episode import Floats
from worldclone.data.errors import InputError
from worldclone.simulation.alignment import Points

CELL = 1 / 3
MOST_CELLS = 1 << 20
"""A larger map gets larger cells."""
EDGES = [(x, y) for x in range(3) for y in range(-2, 3) if gcd(x, y) == 1 and (x, y) > (0, 0)]
"""With their opposites, 16 directions. A path along them is at most 3% too long."""
CORNERS = np.array([0, 1, 1j, 1 + 1j])


class Geodesics:
    """A graph on the largest connected part of a grid."""

    def __init__(
        self, is_free: Callable[[Points], NDArray[np.bool_]], low: complex, high: complex
    ) -> None:
        sides = high - low
        self.cell = max(CELL, (sides.real * sides.imag / MOST_CELLS) ** 0.5)
        self._first = low - 2 * self.cell * (1 + 1j)
        xs, ys = (np.arange(int(side / self.cell) + 6) for side in (sides.real, sides.imag))
        centres = self._first + self.cell * (xs + 1j * ys[:, None])
        free = np.pad(is_free(centres[2:-2, 2:-2]), 2)
        if free.sum() < 2:
            raise InputError("map", "it has no free ground", "Record more walks, and train again.")
        graph = self._graph(free)
        parts = connected_components(graph, directed=False)[1]
        kept = parts == np.bincount(parts).argmax()
        self._edges = graph[kept][:, kept]
        free[free] = kept
        self.points: Points = centres[free]
        nearest = distance_transform_edt(~free, return_distances=False, return_indices=True)
        self._nearest_node = (free.cumsum().reshape(free.shape) - 1)[*nearest]

    def field(self, node: int) -> Floats:
        """The distance from each of `points` to one of them."""
        return dijkstra(self._edges, indices=node)

    def distances(self, fields: Floats, points: Points) -> Floats:
        """A field (B, nodes) for each of the points (B,) → their distances (B,)."""
        cells = ((points - self._first) / self.cell)[:, None] + CORNERS
        rows, columns = self._nearest_node.shape
        nodes = self._nearest_node[
            cells.imag.astype(int).clip(0, rows - 1), cells.real.astype(int).clip(0, columns - 1)
        ]
        onwards = np.take_along_axis(fields, nodes, 1)
        return (onwards + abs(self.points[nodes] - points[:, None])).min(1)

    def _graph(self, free: NDArray[np.bool_]) -> coo_array:
        numbers, (rows, columns) = free.cumsum().reshape(free.shape) - 1, np.nonzero(free)
        starts, ends, lengths = [], [], []
        for x, y in EDGES:
            # All of the box that an edge spans must be free, so that it cuts no corner.
            box = [(i, j) for i in range(x + 1) for j in range(min(y, 0), max(y, 0) + 1)]
            clear = np.flatnonzero(np.all([free[rows + j, columns + i] for i, j in box], 0))
            starts.append(clear)
            ends.append(numbers[rows[clear] + y, columns[clear] + x])
            lengths.append(np.full(len(clear), self.cell * np.hypot(x, y)))
        pairs = np.concatenate(starts), np.concatenate(ends)
        one_way = coo_array((np.concatenate(lengths), pairs), shape=(len(rows), len(rows)))
        return (one_way + one_way.T).tocsr()
