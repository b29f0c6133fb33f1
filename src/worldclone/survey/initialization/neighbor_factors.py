"""Placing each frame among the frames that look like it, while the map that they form may bend.

A frame's features are about a weighted mean of its neighbours' features, and its pose is then the
same mean of their poses. That says where it lies on the map as it stands, and nothing of the map's
shape. So a smooth warp of the map comes almost free with each solve, and the motion prior decides
it.
"""

from itertools import product

import numpy as np
import torch
from scipy.sparse import block_array, csr_array, diags_array
from scipy.sparse.linalg import splu
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.survey.frontend.retrieval import nearest_frames
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2, wrap
from worldclone.survey.motion.prior import MotionPrior
from worldclone.survey.optim.factors import UnaryFactors
from worldclone.survey.optim.robust import STUDENT_DOF, robust_weights

NEIGHBOURS = 12
POSE_FEATURES = np.array([0.04, 0.04, 0.16, 0.16], np.float32)
"""What x, y, cos and sin count for beside the features, in the search for neighbours."""
FAR_STEPS, FAR_RADIANS = 3.0, 0.4
"""A neighbour that is farther off is probably an alias."""
LEAST_SIGMA = np.array([0.05, 0.05, 0.01])
"""Of a factor."""
NODE_STEPS, MOST_NODES, NODE_HEADINGS = 2.0, 24, 6
"""The warp's grid: its spacing, and its nodes along a side of the map and round the circle."""
NODE_WEIGHTS = np.array([5.0, 5.0, 500.0])
"""Holds each node in place. Without it, narrow passages would slowly collapse."""


class NeighborFactors:
    """Each frame's aliases in other segments, among those near its pose."""

    def __init__(self, odometry: Odometry, features: Tensor, poses: SE2) -> None:
        registered = torch.cat([features, torch.from_numpy(poses.latents() * POSE_FEATURES)], 1)
        own, other = nearest_frames(registered, odometry, NEIGHBOURS).T
        self.frames = np.arange(len(odometry))[:, None]
        self.others = np.tile(self.frames, NEIGHBOURS)
        self.others[own, np.arange(len(own)) - np.searchsorted(own, own)] = other
        gaps = features[torch.from_numpy(self.others)] - features[:, None]
        self.products = (gaps @ gaps.mT).numpy()

    def factors(self, poses: SE2) -> UnaryFactors:
        table = poses.to_array()
        gaps = table[self.others] - table[:, None]
        gaps[..., 2] = wrap(gaps[..., 2])
        robust = robust_weights(np.hypot(gaps[..., 0], gaps[..., 1]), FAR_STEPS)
        robust = robust * robust_weights(gaps[..., 2], FAR_RADIANS) * (self.others != self.frames)
        robust += 1e-9
        squares = self.products.diagonal(0, 1, 2) + 1e-6
        ridge = squares * (0.05 * squares / squares.mean(1, keepdims=True) + 0.3 * (1 / robust - 1))
        normal = self.products + np.eye(NEIGHBOURS) * (ridge + 1e-6 / robust)[:, None]
        weights = np.linalg.solve(normal, np.ones((len(table), NEIGHBOURS, 1))).mT
        misses = (weights @ gaps)[:, 0] / weights.sum(2)

        # A factor is as good as those of its neighbours are.
        moments = (misses[:, :, None] * misses[:, None]).reshape(-1, 9)
        usual = (robust[:, None] @ moments[self.others])[:, 0] / robust.sum(1, keepdims=True)
        information = np.linalg.inv(usual.reshape(-1, 3, 3) + np.diag(LEAST_SIGMA**2))
        surprise = np.einsum("ni,nij,nj->n", misses, information, misses)
        student = (STUDENT_DOF + 3) / (STUDENT_DOF + surprise) * (robust.sum(1) / 3).clip(max=1)
        information *= student[:, None, None]
        return UnaryFactors(information, (information @ misses[..., None])[..., 0])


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
