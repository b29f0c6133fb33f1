"""A pose graph with a node for every frame: steps along each segment, and loop closures across."""

from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.sparse import bsr_array, csr_array
from scipy.sparse.linalg import LinearOperator, cg

from worldclone.data.episode import Floats
from worldclone.survey.geometry.se2 import SE2, Indices, Mask, wrap
from worldclone.survey.optim.robust import robust_weights

ITERATIONS = 120
"""Of conjugate gradients."""
DAMPING = 1e-5

Normal = tuple[csr_array, Floats]
"""The normal equations (3 N, 3 N), (3 N,)."""


class Edges(NamedTuple):
    """Measured motions from one frame to another."""

    pairs: Indices
    """(n, 2)."""
    motions: Floats
    """(n, 3): ahead, left and turn."""
    information: Floats
    """(n, 3, 3)."""

    def take(self, index: Indices | Mask | slice) -> "Edges":
        return Edges(self.pairs[index], self.motions[index], self.information[index])

    def among(self, frames: Mask) -> "Edges":
        return self.take(frames[self.pairs[:, 0]] & frames[self.pairs[:, 1]])

    def residuals(self, poses: SE2) -> Floats:
        """(n, 3)."""
        found = poses.take(self.pairs[:, 0]).inverse().compose(poses.take(self.pairs[:, 1]))
        gaps = found.to_array() - self.motions
        gaps[:, 2] = wrap(gaps[:, 2])
        return gaps

    def squares(self, poses: SE2) -> Floats:
        """(n,) Mahalanobis."""
        gaps = self.residuals(poses)
        return np.einsum("ni,nij,nj->n", gaps, self.information, gaps)

    def weighted(self, weights: Floats) -> "Edges":
        return self._replace(information=self.information * weights[:, None, None])

    def robust(self, poses: SE2, sigmas: float, share: float) -> "Edges":
        """With a `share` of their information, and a quarter of that if they are `sigmas` off."""
        weights = robust_weights(np.sqrt(self.squares(poses)), sigmas)
        return self.weighted(share * weights).take(weights > 0.01)

    def normal_equations(self, poses: SE2) -> Normal:
        count, gaps = len(poses.heading), self.residuals(poses)
        seen, back = gaps + self.motions, poses.take(self.pairs[:, 0]).rotations().mT
        blocks = np.stack([-back, back], 1)
        blocks[:, 0, 0, 2], blocks[:, 0, 1, 2] = seen[:, 1], -seen[:, 0]
        roots = np.linalg.cholesky(self.information + DAMPING * np.eye(3)).mT
        blocks = roots[:, None] @ blocks
        ends, rows = self.pairs.flatten(), 2 * np.arange(len(gaps) + 1)
        jacobian = bsr_array((blocks.reshape(-1, 3, 3), ends, rows), (3 * len(gaps), 3 * count))
        transposed = jacobian.T
        return csr_array(transposed @ jacobian), -transposed @ (roots @ gaps[..., None]).flatten()


def solve_frames(poses: SE2, *parts: Normal) -> SE2:
    """One Gauss–Newton step. What joins a frame to the next two preconditions the rest."""
    normal, rhs = (reduce(add, each) for each in zip(*parts, strict=True))
    bands = np.stack([np.pad(normal.diagonal(k), (0, k)) for k in range(9)])
    bands[0] += DAMPING + 1e-9 * bands[0]
    for axis in (1, 2):  # these would reach into a third frame
        bands[9 - axis :, axis::3] = 0
    factor = cholesky_banded(bands, lower=True, check_finite=False), True
    products = (
        lambda x: normal @ x + DAMPING * x,
        lambda x: cho_solve_banded(factor, x, False, False),
    )
    matrix, inverse = (LinearOperator(normal.shape, f, dtype=float) for f in products)
    change, _ = cg(matrix, rhs, M=inverse, rtol=1e-4, maxiter=ITERATIONS)
    return poses.retract(change.reshape(-1, 3))
