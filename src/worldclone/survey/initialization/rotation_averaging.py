"""A heading for every frame, where a turn depends on the turns before it."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import eigsh

from worldclone.data.episode import Floats
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import Indices, wrap
from worldclone.survey.optim.robust import robust_weights

JOINTS = (1000, 1000, 300, 80, 20, 20, 20, 20)
"""In each round, the link between two pieces of a segment counts as this many matches. Stiff links
outvote a corner that looks like the next one, and supple ones let contacts turn the agent."""
PHASE_TOLERANCES = (1.5, 1.0, 0.7, 0.5, 0.4, 0.3, 0.3, 0.3)
"""In radians."""


def average_rotations(
    odometry: Odometry, matches: Indices, turns: Floats, rigid_steps: int
) -> Floats:
    """(N,) from each step's turn (N,), with no guess to start from: the phases of the leading
    eigenvector of the links between pieces of trajectory."""
    local = odometry.running_sum(turns)
    pieces = (
        np.cumsum((np.arange(len(odometry)) - odometry.starts[odometry.segment]) % rigid_steps == 0)
        - 1
    )
    joints = np.flatnonzero(np.diff(pieces) & (odometry.actions[1:] >= 0))
    ends = np.concatenate([pieces[joints, None] + (0, 1), pieces[matches]])
    offsets = np.append(np.zeros(len(joints)), np.subtract(*local[matches.T]))
    weights = np.ones(len(ends))
    phases = np.ones(pieces[-1] + 1, complex)
    for joint, tolerance in zip(JOINTS, PHASE_TOLERANCES, strict=True):
        weights[: len(joints)] = joint
        scale = (np.bincount(ends.flatten(), weights.repeat(2), len(phases)) + 1e-6) ** -0.5
        values = weights * scale[ends].prod(1) * np.exp(-1j * offsets)
        links = csr_array((values, tuple(ends.T)), shape=(len(phases),) * 2)
        phases = eigsh(links + links.conj().T, 1, which="LA", v0=phases, tol=1e-4)[1][:, 0]
        misses = wrap(np.angle(phases[ends[:, 1]] * phases[ends[:, 0]].conj()) - offsets)
        weights[len(joints) :] = robust_weights(misses[len(joints) :], tolerance)
    return local + np.angle(phases)[pieces]
