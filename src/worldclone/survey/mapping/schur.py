"""One Gauss–Newton step for all poses and all walls together, as in bundle adjustment."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import bsr_array

from worldclone.data.episode import Floats
from worldclone.survey.geometry.se2 import Complex, Indices
from worldclone.survey.motion.contact_factors import Corners
from worldclone.survey.motion.prior import MotionPrior
from worldclone.survey.optim.factors import UnaryFactors
from worldclone.survey.photometric.wall_factors import WallFactors

DAMPING = 1e-3
HOLD = 3.0
"""The information that keeps a corner in place though nobody saw it, per square step."""
MANHATTAN_AGREEMENT = 0.7
"""How well the walls must agree on two axes, from 0 to 1, for any to be turned onto them."""
LARGEST_SLANT, SLANT_SIGMA = 0.35, 0.001
"""In radians: up to which a wall is, and how firmly."""


def bundle_step(
    prior: MotionPrior, seen: WallFactors, walls: Corners, manhattan: bool
) -> tuple[Floats, Complex]:
    """The changes to the poses (N, 3) and to the corners."""
    corners = len(walls[0])
    frames, count = len(prior.rhs), len(seen.frames)
    rows, identities = np.arange(count + 1), np.tile(np.eye(3), (count, 1, 1))
    by_frame = bsr_array((identities, seen.frames, rows), (3 * count, 3 * frames))
    shares = np.column_stack([1 - seen.shares, seen.shares]).reshape(-1, 1, 1) * np.eye(3, 2)
    by_corner = bsr_array((shares, seen.corners.flatten(), 2 * rows), (3 * count, 2 * corners))
    weighted = bsr_array((seen.information.astype(float), rows[:-1], rows)) @ by_corner
    links, normal = (by_frame.T @ weighted).tocsr(), (by_corner.T @ weighted).toarray()
    jacobian, slants = (manhattan * part for part in _slants(*walls))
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


def _slants(corners: Complex, following: Indices) -> tuple[Floats, Floats]:
    """Of the n walls that all but run along an axis: the slopes (n, 2 corners) of their slants from
    it, and the slants (n,), in units of their spread."""
    edges = corners[following] - corners
    lengths = np.abs(edges) + 1e-9
    agreed = lengths @ (edges / lengths) ** 4 / lengths.sum()
    slants = np.angle(edges**4 * agreed.conjugate()) / 4
    nearly = np.flatnonzero((np.abs(slants) < LARGEST_SLANT) & (abs(agreed) > MANHATTAN_AGREEMENT))
    across = (1j * edges * np.exp(-1j * slants) / lengths / lengths.clip(min=1))[nearly, None]
    jacobian = across * (np.eye(len(corners))[following[nearly]] - np.eye(len(corners))[nearly])
    return jacobian.view(float) / SLANT_SIGMA, (slants * lengths.clip(max=1))[nearly] / SLANT_SIGMA
