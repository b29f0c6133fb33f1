"""A smooth warp of the map, which comes almost free with each solve for the poses.

A renderer draws a bent map nearly as well as a true one. So its factors say where a frame lies on
the map as it stands, and the motion prior decides the map's shape.
"""

from itertools import product

import numpy as np
from scipy.sparse import block_array, csr_array, diags_array
from scipy.sparse.linalg import splu

from worldclone.data.episode import Floats
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.motion.prior import MotionPrior
from worldclone.survey.optim.factors import UnaryFactors

NODE_STEPS, MOST_NODES, NODE_HEADINGS = 2.0, 24, 6
"""The warp's grid: its spacing, and its nodes along a side of the map and round the circle."""
NODE_WEIGHTS = np.array([5.0, 5.0, 500.0])
"""Holds each node in place. Without it, narrow passages would slowly collapse."""


def solve_with_warp(prior: MotionPrior, poses: SE2, factors: UnaryFactors) -> Floats:
    """(N, 3): the best change, where the factors may move with a warp."""
    basis = _basis(poses)
    parts = {
        (i, j): basis.T @ (diags_array(factors.information[:, i, j]) @ basis)
        for i in range(3)
        for j in range(i, 3)
    }
    normal = block_array([[parts[min(i, j), max(i, j)] for j in range(3)] for i in range(3)])
    normal += diags_array(NODE_WEIGHTS.repeat(basis.shape[1]))
    solver = splu(normal.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})

    def absorbed(rhs: Floats) -> Floats:
        """(N, 3) → the part that the warp takes up."""
        return factors.times(basis @ solver.solve((basis.T @ rhs).T.flatten()).reshape(3, -1).T)

    left = UnaryFactors(factors.information, factors.rhs - absorbed(factors.rhs))
    return prior.solve(left, lambda change: -absorbed(factors.times(change)))


def _basis(poses: SE2) -> csr_array:
    """(N, nodes): linear interpolation over position and heading."""
    places = poses.to_array()
    low, high = np.quantile(places[:, :2], [0.001, 0.999], 0)
    ground = (places[:, :2].clip(low, high) - low) / max(NODE_STEPS, *(high - low) / MOST_NODES)
    around = places[:, 2] * NODE_HEADINGS / (2 * np.pi)
    cells, shares = np.divmod(np.column_stack([ground, around]), 1)
    corners = np.array(list(product((0, 1), repeat=3)))
    shape = MOST_NODES + 2, MOST_NODES + 2, NODE_HEADINGS
    nodes = np.ravel_multi_index(tuple((cells[:, None].astype(int) + corners).T), shape, "wrap")
    nodes = nodes.T.flatten()
    weights = np.where(corners, shares[:, None], 1 - shares[:, None]).prod(2)
    columns = (np.bincount(nodes) > 0).cumsum() - 1
    return csr_array((weights.flatten(), columns[nodes], np.arange(0, len(nodes) + 1, 8)))
