"""A heading for every frame, where a turn depends on the turns before it."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import eigsh

from worldclone.data.episode import Floats
from worldclone.survey.frontend.loops import FEWEST_LOOPS, find_loops
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import Indices, wrap
from worldclone.survey.motion.calibration import (
    FEWEST_USES,
    HEADING_NOISE,
    least_opening,
    refine_turns,
    turn_sizes,
)
from worldclone.survey.optim.robust import robust_weights

GOOD_CLOSING = 0.5
"""A share of the best. Multiples of the right turn close as well or, where the world looks alike
both ways, better. So the smallest that closes this well is taken."""
PIECE_STEPS = 12
"""So short a trajectory is taken for rigid."""
JOINTS = (1000, 1000, 300, 80, 20, 20, 20, 20)
"""In each round, the link between two pieces of a segment counts as this many matches. Stiff links
outvote a corner that looks like the next one, and supple ones let contacts twist the agent."""
PHASE_TOLERANCES = (1.5, 1.0, 0.7, 0.5, 0.4, 0.3, 0.3, 0.3)
"""In radians."""


def step_turns(odometry: Odometry, matches: Indices, rough: Floats) -> Floats | None:
    """(N,) from each action's `rough` turn. None if the matches close too few loops to tell.

    Steps turn alike if they have the same action, and the two before them turned the same ways.
    """
    loops = find_loops(odometry, matches)
    if len(loops) < FEWEST_LOOPS or not rough.any():
        return None
    linked = odometry.actions >= 0
    ways = np.where(np.abs(rough) > np.abs(rough).max() / 4, np.sign(rough), 0)[odometry.actions]
    last = np.roll(ways * linked, 1)
    labels = 9 * odometry.actions + 3 * last + np.roll(last * linked, 1) + 4
    names, kinds = np.unique(labels[linked].astype(int), return_inverse=True)
    actions = np.full(len(odometry), -1)
    actions[linked] = kinds
    finer = Odometry(actions, odometry.moved, len(names))
    counts = finer.counts[loops.T]
    one, other = counts[2] - counts[0], counts[3] - counts[1]
    surplus, start = one - other, rough[names // 9]
    common = (surplus != 0).sum(0) >= FEWEST_USES
    if not (start * common).any():
        return None

    largest = np.abs(rough).max()
    ratios = start / largest
    turning = np.abs(surplus) @ np.abs(ratios)
    for longest in (6, 6, 6, 12, 12, 24):
        weights = (turning <= longest) * robust_weights(surplus @ ratios, 0.7)
        found = least_opening(surplus[:, common], (one + other)[:, common], weights).real
        uses = finer.uses[common] * start[common]
        ratios[common] = found * (uses @ start[common]) / (uses @ found) / largest
    sizes = turn_sizes(surplus @ ratios, largest)
    if not len(sizes):
        return None
    round_trips = surplus[np.abs(surplus @ ratios) * largest > 2] @ ratios
    scores = np.cos(np.outer(sizes, round_trips)).sum(1)
    size = sizes[scores >= min(GOOD_CLOSING * scores.max(), scores.max())].min()
    return refine_turns(surplus, ratios * size)[actions] * odometry.moved


def closing(odometry: Odometry, matches: Indices, turns: Floats) -> float:
    """About how many loops come back to their heading, if the steps turn by `turns` (N,)."""
    first, second, third, fourth = odometry.running_sum(turns)[find_loops(odometry, matches).T]
    return float(robust_weights(wrap(third - first - fourth + second), HEADING_NOISE).sum())


def average_rotations(odometry: Odometry, matches: Indices, turns: Floats) -> Floats:
    """(N,) from each step's turn (N,), with no guess to start from: the phases of the leading
    eigenvector of the links between pieces of trajectory."""
    local = odometry.running_sum(turns)
    pieces = (
        np.cumsum((np.arange(len(odometry)) - odometry.starts[odometry.segment]) % PIECE_STEPS == 0)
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
