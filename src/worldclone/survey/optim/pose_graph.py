"""Correcting all segments at once.

Moving one segment at a time against the rest is slow to straighten a map that bends at a doorway:
all the segments in a room hold each other in place. One sparse least-squares solve does it
directly.
"""

import numpy as np
from scipy.sparse import bsr_array, csr_array, diags_array, hstack
from scipy.sparse.linalg import cg

from worldclone.data.episode import Floats
from worldclone.survey.geometry.se2 import SE2, Complex, Indices


def solve_pose_graph(
    bodies: Indices,
    places: Complex,
    information: Floats,
    rhs: Floats,
    count: int,
    motion_jacobian: Floats | None = None,
) -> tuple[SE2, Floats]:
    """The small rigid motions (count,) of bodies that best satisfy n measurements.

    A measurement concerns how far the first of two `bodies` (n, 2) moves against the second at
    a place (n,). For that change d in x, y and heading it costs ½ dᵀ information d − rhs·d.
    `motion_jacobian` (n, 3, K) are what K further unknowns add to d. Their values are returned too.
    """
    ends, at = bodies.flatten(), np.repeat(places, 2)
    uses = np.bincount(ends, minlength=count).clip(min=1)
    centres = (np.bincount(ends, at.real, count) + 1j * np.bincount(ends, at.imag, count)) / uses
    arms = at - centres[ends]
    blocks = np.tile(np.eye(3), (len(ends), 1, 1))
    blocks[:, 0, 2], blocks[:, 1, 2] = -arms.imag, arms.real
    blocks[1::2] *= -1
    rows = np.arange(len(places) + 1)
    jacobian = bsr_array((blocks, ends, 2 * rows), shape=(3 * len(places), 3 * count))
    if motion_jacobian is not None:
        jacobian = hstack(
            [jacobian, csr_array(motion_jacobian.reshape(3 * len(places), -1))], "csr"
        )
    weighted = bsr_array((information, rows[:-1], rows)).tocsr() @ jacobian
    normal = csr_array(jacobian.T @ weighted)
    # The map as a whole is free to move, so every body is held in place ever so slightly.
    diagonal = normal.diagonal() + 1e-12
    normal += diags_array(1e-6 * diagonal)
    change, _ = cg(normal, rhs.flatten() @ jacobian, M=diags_array(1 / diagonal), maxiter=500)
    x, y, turn = change[: 3 * count].reshape(-1, 3).T
    return SE2(centres + x + 1j * y - np.exp(1j * turn) * centres, turn), change[3 * count :]
