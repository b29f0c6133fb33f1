"""A pose for every frame, each tied to the two before it by the walker's inertia."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.linalg.blas import dsbmv
from scipy.sparse import csr_array, dia_array, diags_array
from scipy.sparse.linalg import LinearOperator, cg

from worldclone.data.episode import Floats
from worldclone.survey.geometry.odometry import Indices, Poses, Walks
from worldclone.survey.motion.linear import Inertia, histories

FREEDOM = 3
"""The degrees of freedom of the jolts' t distribution: a wall can come as a surprise."""
SPAN = 9
"""The unknowns that one jolt depends on: three poses."""
UNKNOWN_START = 3e-3
"""The weight of a leg's first steps, before which the walker may have been moving."""
LONGEST_MOVE = np.array([1.5, 1.5, 0.4])
ROUNDS = 40
"""Of conjugate gradients."""


class Fixes(NamedTuple):
    """Of N poses. A change d in x, y and heading costs ½ dᵀ information d − pull·d."""

    information: Floats
    """(N, 3, 3)."""
    pulls: Floats
    """(N, 3)."""

    def summed(self, frames: Indices, count: int) -> "Fixes":
        """Each of these belongs to one of `count` frames."""
        total = Fixes(np.zeros((count, 3, 3)), np.zeros((count, 3)))
        for sums, part in zip(total, self, strict=True):
            np.add.at(sums, frames, part.astype(float))
        return total

    def felt(self, change: Floats) -> Floats:
        """(N, 3): the pull that a change (N, 3) takes away."""
        return np.einsum("nij,nj->ni", self.information, change)


class Jolts(NamedTuple):
    """What walls and noise are expected to add to each step, along the map's axes."""

    covariance: Floats
    """(N, 3, 3), or (3, 3) for all. Strides and turns are independent."""
    mean: Floats | float = 0.0
    """(N, 3)."""
    freedom: float = FREEDOM

    def certainty(self, found: Floats) -> Floats:
        """(N, 3, 3): the information in each step, less where the jolt `found` is unusual."""
        missed, nu = found - self.mean, self.freedom
        information = np.linalg.inv(self.covariance) * np.ones((len(found), 1, 1))
        squares = missed * Fixes(information, missed).felt(missed)
        information[:, :2] *= ((nu + 2) / (nu + squares[:, :2].sum(1)))[:, None, None]
        information[:, 2, 2] *= (nu + 1) / (nu + squares[:, 2])
        return information


class Chain:
    """The normal equations of N poses. They are banded, and so are solved in time linear in N."""

    def __init__(self, walks: Walks, poses: Poses, inertia: Inertia, expected: Jolts) -> None:
        found, linked = inertia.jolts(walks, poses), walks.actions >= 0
        weights = linked * np.where(np.roll(linked, 1) & np.roll(linked, 2), 1, UNKNOWN_START)
        slopes = _slopes(walks, poses, inertia)
        weighted = slopes.mT @ (expected.certainty(found) * weights[:, None, None])
        blocks, pulls = weighted @ slopes, weighted @ (expected.mean - found)[..., None]
        self.bands, self.pulls = np.zeros((len(walks), 3, SPAN)), np.zeros((len(walks), 3))
        for column in range(SPAN):
            back, axis = 2 - column // 3, column % 3
            self.bands[: len(walks) - back, axis, : SPAN - column] += blocks[back:, column, column:]
            self.pulls[: len(walks) - back, axis] += pulls[back:, column, 0]

    def matrix(self) -> csr_array:
        """(3 N, 3 N): the whole of what the bands hold."""
        bands = self.bands.reshape(-1, SPAN).T
        lower = dia_array((bands, -np.arange(SPAN)), (bands.shape[1],) * 2)
        return csr_array(lower + lower.T - diags_array(bands[0]))

    def solve(self, fixes: Fixes, coupling: Callable[[Floats], Floats] | None = None) -> Floats:
        """(N, 3): the best change. `coupling` multiplies a change (N, 3) by what the normal matrix
        has outside the bands."""
        blocks, pulls = self.bands.copy(), (self.pulls + fixes.pulls).flatten()
        for axis in range(3):
            blocks[:, axis, : 3 - axis] += fixes.information[:, axis, axis:]
        blocks[:, :, 0] += 1e-4 + 1e-9 * blocks[:, :, 0]  # a leg that nothing fixes stays put
        bands = blocks.reshape(-1, SPAN).T
        factor = cholesky_banded(bands, lower=True, check_finite=False), True

        def divide(x: Floats) -> Floats:
            return cho_solve_banded(factor, x, check_finite=False)

        if coupling is None:
            return divide(pulls).reshape(-1, 3)

        def multiply(x: Floats) -> Floats:
            return dsbmv(SPAN - 1, 1.0, bands, x, lower=1) + coupling(x.reshape(-1, 3)).flatten()

        shape = len(pulls), len(pulls)
        normal, inverse = (LinearOperator(shape, f, dtype=float) for f in (multiply, divide))
        return cg(normal, pulls, M=inverse, rtol=1e-4, maxiter=ROUNDS)[0].reshape(-1, 3)


def bounded(change: Floats) -> Floats:
    """(N, 3), cut short where it goes farther than any picture's slopes can be trusted."""
    lengths = np.linalg.norm(change / LONGEST_MOVE, axis=1, keepdims=True)
    return change / lengths.clip(min=1)


def _slopes(walks: Walks, poses: Poses, inertia: Inertia) -> Floats:
    """(N, 3, SPAN): how each jolt changes with the last three poses, the oldest first."""
    by_ground, by_walker, by_turn = inertia.carry[:, None] * np.roll(walks.actions >= 0, 1)
    stride, turn = (np.roll(part, 1) - np.roll(part, 2) for part in poses)
    steered = by_walker * np.exp(1j * turn)
    push = np.exp(1j * np.roll(poses.heading, 1)) * inertia.pushes.position[histories(walks)]
    kept, one = by_ground + steered, np.ones(len(walks))
    oldest = kept, 1j * kept, 1j * steered * stride
    middle = -1 - kept, -1j * (1 + kept), -1j * (push + steered * stride)
    position = np.column_stack([*oldest, *middle, one, 1j * one, 0 * one])
    heading = np.zeros(position.shape)
    heading[:, 2], heading[:, 5], heading[:, 8] = by_turn, -1 - by_turn, 1
    return np.stack([position.real, position.imag, heading], 1)
