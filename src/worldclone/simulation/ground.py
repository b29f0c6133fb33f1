"""The map that a clone's dynamics hold: where a walker may stand, and how well that is known."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt, gaussian_filter, map_coordinates

from worldclone.data.episode import Floats
from worldclone.models.motion import MapDynamics
from worldclone.simulation.alignment import Points, as_points
from worldclone.simulation.axes import Axes

FREE, OCCUPIED, UNKNOWN = 0, 100, -1
"""As in ROS's `nav_msgs/OccupancyGrid`."""

# Lengths are in steps.
WALL_THICKNESS = 1.0
"""Nothing is known of what lies farther from free ground."""
SLACK = 0.2
"""An encoder or a sliding walker may end this deep in a wall."""
LEAST_MOVE = 0.1
"""A smaller move, or shortfall of one, counts as none."""
LEAST_SIGMA = 0.01
"""Of a wall's place as seen from the walker, however many visits there were."""


class OccupancyGrid(NamedTuple):
    """Where the walker's centre may be. So obstacles are already wider by its radius."""

    cells: NDArray[np.int8]
    """(Y, X): 0 free, 100 occupied, -1 unknown. Row 0 has the least y."""
    origin: tuple[float, float]
    """The x and y of the outer corner of cell [0, 0]."""
    cell: float

    @property
    def free(self) -> NDArray[np.bool_]:
        return self.cells == FREE


class Ground:
    """Points are complex numbers, in steps."""

    def __init__(self, dynamics: MapDynamics) -> None:
        chart = dynamics.chart()
        self.free, self.cell = chart.free, chart.cell
        self._first = complex(*chart.origin) + chart.cell * (0.5 + 0.5j)
        self._clearance = dynamics.clearance[0].cpu().numpy()
        visits, self._side = dynamics.visits.cpu().numpy(), 2 * dynamics.spec.reach
        coarse = self._side / len(visits)
        self._density = gaussian_filter(visits / coarse**2, 0.5 / coarse)
        """Training positions in a square step."""

    def holds(self, points: Points) -> NDArray[np.bool_]:
        """Whether a walker may be put there."""
        return self._at(self._depth, points, outside=np.inf) <= SLACK

    def is_free(self, points: Points) -> NDArray[np.bool_]:
        return self._at(self._clearance, points, outside=-1) > 0

    def bounds(self) -> tuple[complex, complex]:
        """The least and the greatest corner about all free ground."""
        points = self._centres()
        x, y = points.real, points.imag
        return complex(x.min(), y.min()), complex(x.max(), y.max())

    def grid(self, axes: Axes) -> OccupancyGrid:
        points, cell = axes.similarity()(self._centres()), self.cell * axes.scale
        margin = (int(WALL_THICKNESS / self.cell) + 2) * cell
        xs, ys = (
            np.arange(v.min() - margin, v.max() + margin, cell) for v in (points.real, points.imag)
        )
        centres = axes.in_steps(xs + 1j * ys[:, None])
        near = self._at(self._depth, centres, outside=np.inf) <= WALL_THICKNESS
        cells = np.select([self.is_free(centres), near], [FREE, OCCUPIED], UNKNOWN)
        origin = float(xs[0] - cell / 2), float(ys[0] - cell / 2)
        return OccupancyGrid(cells.astype(np.int8), origin, cell)

    def judge(self, path: Floats, aims: Floats, slides: bool) -> tuple[Floats, NDArray[np.bool_]]:
        """Positions (B, N+1, 2) and where each step aimed (B, N, 2) → the chance (B,) that every
        step went as in the source, and whether the last one collided.

        A wall's place is known to about the gap between the training positions beside it. A step
        that aims within that of a wall may go either way, and where nobody walked, any step may.
        """
        points, aimed = as_points(path), as_points(aims)
        cells = ((aimed / self._side + (0.5 + 0.5j)) * len(self._density)).view(float)
        x, y = cells.astype(int).clip(0, len(self._density) - 1).reshape(-1, 2).T
        sigma = LEAST_SIGMA + 1 / (1 + self._density[y, x].reshape(aimed.shape))
        clearance = self._at(self._distance, aimed, outside=-1)
        # A walker that slides goes wrong by the wall's error, and not by a whole step.
        gap, harm = (clearance.clip(min=0), sigma) if slides else (abs(clearance), 1)
        doubts = np.exp(-gap / sigma) / 2 * harm * (abs(aimed - points[:, :-1]) > LEAST_MOVE)
        return (1 - doubts).prod(1), abs(aimed[:, -1] - points[:, -1]) > LEAST_MOVE

    @cached_property
    def _depth(self) -> Floats:
        """How far each cell lies from free ground."""
        return distance_transform_edt(~self.free) * self.cell

    @cached_property
    def _distance(self) -> Floats:
        """Signed, from the nearest wall's edge, and at most a step: an unknown obstacle may be
        that near. The dynamics' clearance is exact only beside the edge."""
        counted = distance_transform_edt(self.free) * self.cell + self._depth - self.cell
        return np.where(self.free, 1, -1) * np.maximum(abs(self._clearance), counted).clip(max=1)

    def _centres(self) -> Points:
        rows, columns = np.nonzero(self.free)
        return self._first + self.cell * (columns + 1j * rows)

    def _at(self, field: Floats, points: Points, outside: float) -> Floats:
        cells = (points - self._first) / self.cell
        return map_coordinates(field, [cells.imag, cells.real], order=1, cval=outside)
