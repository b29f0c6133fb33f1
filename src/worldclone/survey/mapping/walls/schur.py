"""One Gauss–Newton step for all poses and walls, with the corners eliminated (Schur)."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import bsr_array

from worldclone.data.episode import Floats
from worldclone.survey.config import BundleConfig
from worldclone.survey.geometry.obstacles import PolygonObstacles
from worldclone.survey.geometry.se2 import Complex, Indices
from worldclone.survey.mapping.walls.factors import WallFactors
from worldclone.survey.motion.prior import MotionPrior
from worldclone.survey.optim.factors import UnaryFactors

DAMPING = 1e-3
HOLD = 3.0
"""The information that keeps a corner in place though nobody saw it, per square step."""


def bundle_step(
    prior: MotionPrior, seen: WallFactors, walls: PolygonObstacles, manhattan: BundleConfig | None
) -> tuple[Floats, Complex]:
    """The changes to the poses (N, 3) and to the corners, with or without a Manhattan prior."""
    corners = len(walls[0])
    frames, count = len(prior.rhs), len(seen.frames)
    rows, identities = np.arange(count + 1), np.tile(np.eye(3), (count, 1, 1))
    by_frame = bsr_array((identities, seen.frames, rows), (3 * count, 3 * frames))
    shares = np.column_stack([1 - seen.shares, seen.shares]).reshape(-1, 1, 1) * np.eye(3, 2)
    by_corner = bsr_array((shares, seen.corners.flatten(), 2 * rows), (3 * count, 2 * corners))
    weighted = bsr_array((seen.information.astype(float), rows[:-1], rows)) @ by_corner
    links, normal = (by_frame.T @ weighted).tocsr(), (by_corner.T @ weighted).toarray()
    none = np.zeros((0, 2 * corners)), np.zeros(0)
    jacobian, slants = _slants(*walls, manhattan) if manhattan else none
    factor = cho_factor(
        normal + np.diag(DAMPING * normal.diagonal() + HOLD) + jacobian.T @ jacobian
    )
    drawn = by_corner.T @ seen.rhs.flatten() + jacobian.T @ slants

    own = seen.factors.summed(seen.frames, frames)
    left = UnaryFactors(
        own.information, own.rhs - (links @ cho_solve(factor, drawn)).reshape(-1, 3)
    )
    change = prior.solve(left, lambda x: links @ cho_solve(factor, -(x.flatten() @ links)))
    moves = cho_solve(factor, change.flatten() @ links - drawn)
    return change, moves[0::2] + 1j * moves[1::2]


def _slants(corners: Complex, following: Indices, config: BundleConfig) -> tuple[Floats, Floats]:
    """Of the n walls that all but run along an axis: the Jacobian (n, 2 corners) of their slants
    from it, and the slants (n,), in units of their sigma."""
    edges = corners[following] - corners
    lengths = np.abs(edges) + 1e-9
    agreed = lengths @ (edges / lengths) ** 4 / lengths.sum()
    slants = np.angle(edges**4 * agreed.conjugate()) / 4
    nearly = np.flatnonzero(
        (np.abs(slants) < config.manhattan_radians) & (abs(agreed) > config.manhattan_agreement)
    )
    across = (1j * edges * np.exp(-1j * slants) / lengths / lengths.clip(min=1))[nearly, None]
    jacobian = across * (np.eye(len(corners))[following[nearly]] - np.eye(len(corners))[nearly])
    sigma = config.manhattan_sigma_radians
    return jacobian.view(float) / sigma, (slants * lengths.clip(max=1))[nearly] / sigma
