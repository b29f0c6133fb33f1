"""The floor plan of a world: where a walker can stand."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Cell = tuple[int, int]  # column and row


class Pose(NamedTuple):
    """A place and a heading in radians, counter-clockwise from +x seen from above."""

    x: float
    y: float
    heading: float


def wrap(angle: float) -> float:
    """The same direction in [-pi, pi]."""
    return math.remainder(angle, math.tau)


def walls_from_rows(rows: Sequence[str], floor: str) -> NDArray[np.bool_]:
    """Text rows, north first -> walls (Y, X), south first. `floor` lists the open characters."""
    return np.array([[char not in floor for char in row] for row in reversed(rows)])


def is_closed(walls: NDArray[np.bool_]) -> bool:
    """Whether walls (Y, X) run all around the edge."""
    return bool(walls[[0, -1]].all() and walls[:, [0, -1]].all())


class Floor:
    """A grid of square cells, closed by walls on every side, and the walker's radius.

    `walls[j, i]` is the cell whose south-west corner is `origin + cell * (i, j)`.
    """

    def __init__(
        self, walls: NDArray[np.bool_], origin: tuple[float, float], cell: float, radius: float
    ) -> None:
        self.walls = walls
        self.origin = origin
        self.cell = cell
        self.radius = radius
        self._open = {(i, j) for j, i in np.argwhere(~walls).tolist()}
        self.roomy_cells = sorted(c for c in self._open if self.fits(*self.centre(c)))
        self._roomy, self._roomy_table = set(self.roomy_cells), np.array(self.roomy_cells)

    @property
    def extent(self) -> tuple[float, float, float, float]:
        """The plan's west, east, south and north edges, in the order of Matplotlib's `imshow`."""
        (west, south), (rows, columns) = self.origin, self.walls.shape
        return west, west + columns * self.cell, south, south + rows * self.cell

    def cell_at(self, x: float, y: float) -> tuple[int, int]:
        """The column and row of the cell that holds a point."""
        return int((x - self.origin[0]) // self.cell), int((y - self.origin[1]) // self.cell)

    def centre(self, cell: tuple[int, int]) -> tuple[float, float]:
        """The middle of the cell in a column and row."""
        return (
            self.origin[0] + (cell[0] + 0.5) * self.cell,
            self.origin[1] + (cell[1] + 0.5) * self.cell,
        )

    def nearest_roomy(self, x: float, y: float) -> Cell:
        """The nearest cell in whose middle the walker fits."""
        here = self.cell_at(x, y)
        if here in self._roomy:
            return here
        return self.roomy_cells[np.square(self._roomy_table - here).sum(1).argmin()]

    def exits(self, cell: Cell) -> list[Cell]:
        """The roomy cells to which a walker can go straight from one."""
        i, j = cell
        return [c for c in ((i + 1, j), (i - 1, j), (i, j + 1), (i, j - 1)) if c in self._roomy]

    def fits(self, x: float, y: float) -> bool:
        """Whether a walker at this point is clear of every wall."""
        west, south = self.cell_at(x - self.radius, y - self.radius)
        east, north = self.cell_at(x + self.radius, y + self.radius)
        for i in range(west, east + 1):
            for j in range(south, north + 1):
                if (i, j) not in self._open:
                    wall_x, wall_y = self.centre((i, j))
                    gap_x = max(abs(x - wall_x) - self.cell / 2, 0.0)
                    gap_y = max(abs(y - wall_y) - self.cell / 2, 0.0)
                    if math.hypot(gap_x, gap_y) < self.radius:
                        return False
        return True

    def allows(self, start: Pose, end: Pose) -> bool:
        """Whether a step of at most one cell may be taken."""
        (i0, j0), (i1, j1) = self.cell_at(start.x, start.y), self.cell_at(end.x, end.y)
        # Without this, a long step could slip between two walls that touch at a corner.
        connected = (i0, j1) in self._open or (i1, j0) in self._open
        return connected and self.fits(end.x, end.y)

    def random_pose(self, rng: np.random.Generator) -> Pose:
        """A pose drawn uniformly from all those where the walker fits."""
        while True:
            j, i = rng.random(2) * self.walls.shape
            x, y = self.origin[0] + float(i) * self.cell, self.origin[1] + float(j) * self.cell
            if self.fits(x, y):
                return Pose(x, y, rng.uniform(-math.pi, math.pi))

    def describe(self) -> dict[str, Any]:
        """The plan as JSON: `rows` run north to south, `origin` is the south-west corner."""
        rows = ["".join("#" if wall else "." for wall in row) for row in self.walls[::-1]]
        return {"rows": rows, "origin": list(self.origin), "cell": self.cell}
