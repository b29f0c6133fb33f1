"""One Gauss–Newton step for all poses and all walls together, as in bundle adjustment."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import bsr_array

from worldclone.data.episode import Floats
from worldclone.survey.chain import Chain, Fixes
from worldclone.survey.sightings import Sightings
from worldclone.survey.walks import Complex

DAMPING = 1e-3
HOLD = 3.0
"""The information that keeps a corner in place though nobody saw it, per square step."""


def adjust(chain: Chain, seen: Sightings, corners: int) -> tuple[Floats, Complex]:
    """The changes to the poses (N, 3) and to the corners (corners,)."""
    frames, count = len(chain.pulls), len(seen.frames)
    rows, identities = np.arange(count + 1), np.tile(np.eye(3), (count, 1, 1))
    by_frame = bsr_array((identities, seen.frames, rows), (3 * count, 3 * frames))
    shares = np.column_stack([1 - seen.shares, seen.shares]).reshape(-1, 1, 1) * np.eye(3, 2)
    by_corner = bsr_array((shares, seen.corners.flatten(), 2 * rows), (3 * count, 2 * corners))
    weighted = bsr_array((seen.information.astype(float), rows[:-1], rows)) @ by_corner
    links, normal = (by_frame.T @ weighted).tocsr(), (by_corner.T @ weighted).toarray()
    factor = cho_factor(normal + np.diag(DAMPING * normal.diagonal() + HOLD))
    drawn = by_corner.T @ seen.pulls.flatten()

    own = seen.fixes.summed(seen.frames, frames)
    left = Fixes(own.information, own.pulls - (links @ cho_solve(factor, drawn)).reshape(-1, 3))
    change = chain.solve(left, lambda x: links @ cho_solve(factor, -(x.flatten() @ links)))
    moves = cho_solve(factor, change.flatten() @ links - drawn)
    return change, moves[0::2] + 1j * moves[1::2]
