"""A deformation grid that corrects a bent map, by the motion prior alone.

A renderer learns to draw a bent map almost as well as a true one, and its pictures then hold the
poses where they are. So pictures say where a frame lies on the map, and only the steps between
frames say what shape the map has.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, kron
from scipy.sparse.linalg import spsolve

from worldclone.data.episode import Floats
from worldclone.survey.geometry.se2 import ROTATION_WEIGHT, Complex
from worldclone.survey.motion.prior import MotionPrior

NODE_STEPS, MOST_NODES = 2.0, 40
"""The warp's grid: its spacing, and its nodes along a side."""
SMOOTHNESS = (1.0, 100.0, 3000.0)
"""Against a node's move, and against its first and second differences from node to node."""


class DeformationGrid(NamedTuple):
    """A smooth change of x, y and heading over a map from -reach to reach."""

    reach: float
    nodes: Floats
    """(side², 3)."""

    @staticmethod
    def of(prior: MotionPrior, places: Complex, reach: float) -> "DeformationGrid":
        """The one that best explains the steps between the prior's `places` (N,)."""
        side = int(np.clip(2 * reach / NODE_STEPS + 1, 3, MOST_NODES))
        basis = kron(_basis(places, reach, side), eye_array(3), "csr")
        normal = basis.T @ (prior.matrix() @ basis)
        differences = eye_array(side, format="csr")
        for weight in SMOOTHNESS:
            along = differences.T @ differences
            both = kron(along, eye_array(side)) + kron(eye_array(side), along)
            normal += weight * kron(both, diags_array([1, 1, ROTATION_WEIGHT**2], dtype=float))
            differences = differences[1:] - differences[:-1]
        return DeformationGrid(
            reach, spsolve(normal.tocsc(), basis.T @ prior.rhs.flatten()).reshape(-1, 3)
        )

    def __call__(self, places: Complex) -> Floats:
        """(n,) → (n, 3)."""
        return _basis(places, self.reach, round(len(self.nodes) ** 0.5)) @ self.nodes


def _basis(places: Complex, reach: float, side: int) -> csr_array:
    """(n, side²): bilinear interpolation."""
    ground = (np.column_stack([places.imag, places.real]) / reach + 1) / 2
    cells, shares = np.divmod(ground.clip(0, 1 - 1e-9) * (side - 1), 1)
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    nodes = (cells[:, None].astype(int) + corners) @ np.array([side, 1])
    weights = np.where(corners, shares[:, None], 1 - shares[:, None]).prod(2)
    rows = np.arange(0, nodes.size + 1, 4)
    return csr_array((weights.flatten(), nodes.flatten(), rows), (len(places), side**2))
