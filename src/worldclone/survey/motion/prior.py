"""A pose for every frame, each tied to the two before it by the motion prior."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.linalg.blas import dsbmv
from scipy.sparse import csr_array, dia_array, diags_array
from scipy.sparse.linalg import LinearOperator, cg

from worldclone.data.episode import Floats
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.motion.model import SPAN, MotionModel
from worldclone.survey.optim.factors import UnaryFactors
from worldclone.survey.optim.robust import STUDENT_DOF

ROUNDS = 40
"""Of conjugate gradients."""


class ProcessNoise(NamedTuple):
    """What walls and noise are expected to add to each step, along the map's axes."""

    covariance: Floats
    """(N, 3, 3), or (3, 3) for all. Strides and turns are independent."""
    mean: Floats | float = 0.0
    """(N, 3)."""
    dof: float = STUDENT_DOF

    def information(self, found: Floats) -> Floats:
        """(N, 3, 3): the information in each step, less where the motion residual `found` is
        unusual."""
        centred, nu = found - self.mean, self.dof
        information = np.linalg.inv(self.covariance) * np.ones((len(found), 1, 1))
        squares = centred * UnaryFactors(information, centred).times(centred)
        information[:, :2] *= ((nu + 2) / (nu + squares[:, :2].sum(1)))[:, None, None]
        information[:, 2, 2] *= (nu + 1) / (nu + squares[:, 2])
        return information


class MotionPrior:
    """The normal equations of N poses. They are banded, and so are solved in time linear in N."""

    def __init__(
        self, odometry: Odometry, poses: SE2, motion: MotionModel, expected: ProcessNoise
    ) -> None:
        found, linked = motion.residuals(odometry, poses), odometry.actions >= 0
        jacobian = motion.jacobian(odometry, poses)
        weighted = jacobian.mT @ (expected.information(found) * linked[:, None, None])
        blocks, rhs = weighted @ jacobian, weighted @ (expected.mean - found)[..., None]
        self.bands, self.rhs = np.zeros((len(odometry), 3, SPAN)), np.zeros((len(odometry), 3))
        for column in range(SPAN):
            back, axis = 2 - column // 3, column % 3
            self.bands[: len(odometry) - back, axis, : SPAN - column] += blocks[
                back:, column, column:
            ]
            self.rhs[: len(odometry) - back, axis] += rhs[back:, column, 0]

    def matrix(self) -> csr_array:
        """(3 N, 3 N): the whole of what the bands hold."""
        bands = self.bands.reshape(-1, SPAN).T
        lower = dia_array((bands, -np.arange(SPAN)), (bands.shape[1],) * 2)
        return csr_array(lower + lower.T - diags_array(bands[0]))

    def solve(
        self, factors: UnaryFactors, coupling: Callable[[Floats], Floats] | None = None
    ) -> Floats:
        """(N, 3): the best change. `coupling` multiplies a change (N, 3) by what the normal matrix
        has outside the bands."""
        blocks, rhs = self.bands.copy(), (self.rhs + factors.rhs).flatten()
        for axis in range(3):
            blocks[:, axis, : 3 - axis] += factors.information[:, axis, axis:]
        blocks[:, :, 0] += 1e-4 + 1e-9 * blocks[:, :, 0]  # a segment without factors stays put
        bands = blocks.reshape(-1, SPAN).T
        factor = cholesky_banded(bands, lower=True, check_finite=False), True

        def divide(x: Floats) -> Floats:
            return cho_solve_banded(factor, x, check_finite=False)

        if coupling is None:
            return divide(rhs).reshape(-1, 3)

        def multiply(x: Floats) -> Floats:
            return dsbmv(SPAN - 1, 1.0, bands, x, lower=1) + coupling(x.reshape(-1, 3)).flatten()

        shape = len(rhs), len(rhs)
        normal, inverse = (LinearOperator(shape, f, dtype=float) for f in (multiply, divide))
        return cg(normal, rhs, M=inverse, rtol=1e-4, maxiter=ROUNDS)[0].reshape(-1, 3)
