"""Placing each frame among the frames that look like it, while the map that they form may bend.

A frame's features are about a weighted mean of its neighbours' features, and its pose is then the
same mean of their poses. That says where it lies on the map as it stands, and nothing of the map's
shape. So a smooth warp of the map comes almost free with each solve, and the inertia decides it.
"""

from itertools import product

import numpy as np
import torch
from scipy.sparse import block_array, csr_array, diags_array
from scipy.sparse.linalg import splu
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.survey.frontend.retrieval import nearest_frames
from worldclone.survey.geometry.odometry import Poses, Walks, wrap
from worldclone.survey.motion.calibration import robust_weights
from worldclone.survey.motion.prior import FREEDOM, Chain, Fixes

NEIGHBOURS = 12
POSE_FEATURES = np.array([0.04, 0.04, 0.16, 0.16], np.float32)
"""What x, y, cos and sin count for beside the features, in the search for neighbours."""
FAR_STEPS, FAR_RADIANS = 3.0, 0.4
"""A neighbour that is farther off is probably a look-alike."""
LEAST_SPREAD = np.array([0.05, 0.05, 0.01])
"""Of a fix."""
NODE_STEPS, MOST_NODES, NODE_HEADINGS = 2.0, 24, 6
"""The warp's grid: its spacing, and its nodes along a side of the map and round the circle."""
STIFFNESS = np.array([5.0, 5.0, 500.0])
"""Holds each node in place. Without it, narrow passages would slowly collapse."""


class Neighbourhoods:
    """Each frame's look-alikes in other legs, among those near its pose."""

    def __init__(self, walks: Walks, features: Tensor, poses: Poses) -> None:
        placed = torch.cat([features, torch.from_numpy(poses.latents() * POSE_FEATURES)], 1)
        own, other = nearest_frames(placed, walks, NEIGHBOURS).T
        self.frames = np.arange(len(walks))[:, None]
        self.others = np.tile(self.frames, NEIGHBOURS)
        self.others[own, np.arange(len(own)) - np.searchsorted(own, own)] = other
        gaps = features[torch.from_numpy(self.others)] - features[:, None]
        self.products = (gaps @ gaps.mT).numpy()

    def fixes(self, poses: Poses) -> Fixes:
        table = poses.table()
        gaps = table[self.others] - table[:, None]
        gaps[..., 2] = wrap(gaps[..., 2])
        trust = robust_weights(np.hypot(gaps[..., 0], gaps[..., 1]), FAR_STEPS)
        trust = trust * robust_weights(gaps[..., 2], FAR_RADIANS) * (self.others != self.frames)
        trust += 1e-9
        squares = self.products.diagonal(0, 1, 2) + 1e-6
        ridge = squares * (0.05 * squares / squares.mean(1, keepdims=True) + 0.3 * (1 / trust - 1))
        normal = self.products + np.eye(NEIGHBOURS) * (ridge + 1e-6 / trust)[:, None]
        weights = np.linalg.solve(normal, np.ones((len(table), NEIGHBOURS, 1))).mT
        misses = (weights @ gaps)[:, 0] / weights.sum(2)

        # A fix is as good as those of its neighbours are.
        moments = (misses[:, :, None] * misses[:, None]).reshape(-1, 9)
        usual = (trust[:, None] @ moments[self.others])[:, 0] / trust.sum(1, keepdims=True)
        information = np.linalg.inv(usual.reshape(-1, 3, 3) + np.diag(LEAST_SPREAD**2))
        surprise = np.einsum("ni,nij,nj->n", misses, information, misses)
        belief = (FREEDOM + 3) / (FREEDOM + surprise) * (trust.sum(1) / 3).clip(max=1)
        information *= belief[:, None, None]
        return Fixes(information, (information @ misses[..., None])[..., 0])


def follow(chain: Chain, poses: Poses, fixes: Fixes) -> Floats:
    """(N, 3): the best change, where the fixes may move with a warp."""
    basis = _basis(poses)
    parts = {
        (i, j): basis.T @ (diags_array(fixes.information[:, i, j]) @ basis)
        for i in range(3)
        for j in range(i, 3)
    }
    normal = block_array([[parts[min(i, j), max(i, j)] for j in range(3)] for i in range(3)])
    normal += diags_array(STIFFNESS.repeat(basis.shape[1]))
    solver = splu(normal.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})

    def absorbed(pulls: Floats) -> Floats:
        """(N, 3) → the part that the warp takes up."""
        return fixes.felt(basis @ solver.solve((basis.T @ pulls).T.flatten()).reshape(3, -1).T)

    left = Fixes(fixes.information, fixes.pulls - absorbed(fixes.pulls))
    return chain.solve(left, lambda change: -absorbed(fixes.felt(change)))


def _basis(poses: Poses) -> csr_array:
    """(N, nodes): linear interpolation over position and heading."""
    places = poses.table()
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
