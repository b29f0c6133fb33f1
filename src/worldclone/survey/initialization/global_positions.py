"""A first pose for every frame of a walker with momentum, to within about half a step.

Headings come first. Most wrong matches face the wrong way, so they are gone by the time of the
positions. The matches then pull the legs together, ever harder, and the rest are doubted.
"""

import numpy as np
from scipy.linalg import null_space
from scipy.sparse import csr_array
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.survey.geometry.occupancy import Footprint
from worldclone.survey.geometry.odometry import Complex, Indices, Poses, Walks, wrap
from worldclone.survey.initialization.neighbor_factors import Neighbourhoods, follow
from worldclone.survey.initialization.rotation_averaging import first_headings
from worldclone.survey.motion.calibration import (
    FEWEST_LOOPS,
    find_loops,
    least_opening,
    robust_weights,
)
from worldclone.survey.motion.linear import Inertia
from worldclone.survey.motion.prior import Chain, Fixes, Jolts

MATCH_RADIANS = 0.1
"""The usual error of a right match."""
MATCH_STEPS = (7.5, 5.0, 3.0, 2.0, 1.5, 1.25)
"""How far off a match may be in each round."""
LEAST_AGREEING = 0.35
"""Of the matches. By chance, a sixth would agree in heading."""
ROUGH_STEP = np.array([0.5, 0.5, 0.02])
"""The error of a step that is guessed from its action alone."""
FIRST_CARRY = np.array([0.5, 0.0, 0.0])
"""Poses this rough only echo the carry that they were found with, so it is not fitted yet."""
FREE_STEPS = (0.15, 0.11, 0.08, 0.08)
"""The spread of a free step, in each round after a search for neighbours."""
SEARCHES = 2
TURN_SHARE = 0.04
"""The spread of a turn in radians, for each step of a stride's."""
WALL_MARGIN = 0.7
"""A step that aims this near the edge of the walked ground may have met a wall."""


def lay_out(
    walks: Walks, features: Tensor, matches: Indices, turns: Floats
) -> tuple[Poses, Inertia] | None:
    """From the turn (N,) of each step. None if too few matches agree on the headings."""
    headings = first_headings(walks, matches, turns)
    agreeing = np.abs(wrap(np.subtract(*headings[matches.T]))) < 5 * MATCH_RADIANS
    matches = matches[agreeing]
    loops = find_loops(walks, matches)
    if agreeing.mean() < LEAST_AGREEING or len(loops) < FEWEST_LOOPS:
        return None
    steps = Poses(_mean_strides(walks, loops, turns, headings)[walks.actions], turns)
    inertia = Inertia.fit(walks, steps, np.ones((len(walks), 2)), np.zeros(3))
    poses, expected = Poses(np.zeros(len(walks), complex), headings), Jolts(np.diag(ROUGH_STEP**2))
    for slack in MATCH_STEPS:
        chain = Chain(walks, poses, inertia, expected)
        poses = poses.moved(_pull_together(chain, poses, matches, slack))

    for search in range(SEARCHES):
        neighbourhoods = None
        for spread in FREE_STEPS[-1:] * len(FREE_STEPS) if search else FREE_STEPS:
            poses, inertia = _refit(walks, poses, inertia, expected)
            neighbourhoods = neighbourhoods or Neighbourhoods(walks, features, poses)
            starts = np.roll(poses.position, 1)
            free = poses.position - starts - Poses.of(inertia.jolts(walks, poses)).position
            walls = Footprint(poses.position).contacts(starts, free, WALL_MARGIN)
            expected = Jolts(walls + np.diag(np.square([spread, spread, TURN_SHARE * spread])))
            chain = Chain(walks, poses, inertia, expected)
            poses = poses.moved(follow(chain, poses, neighbourhoods.fixes(poses)))
    return _refit(walks, poses, inertia, expected)


def _mean_strides(walks: Walks, loops: Indices, turns: Floats, headings: Floats) -> Complex:
    """(A,) those that open the loops least, the longest 1."""
    taken = walks.actions[:, None] == np.arange(walks.action_count)
    sums = walks.running_sum(taken * np.exp(1j * np.roll(headings, 1))[:, None])[loops.T]
    one, other = sums[2] - sums[0], sums[3] - sums[1]
    # A point that only swings round the walker as it turns would close every loop.
    lever = (np.exp(1j * turns) - 1) @ taken
    used = np.eye(walks.action_count)[:, (one != other).any(0)]
    basis = used @ null_space(lever.conj()[None] @ used)
    weights = 1 / (1 + np.abs(one + other).sum(1) / 2) ** 2
    for _ in range(6):
        strides = basis @ least_opening((one - other) @ basis, (one + other) @ basis, weights)
        strides /= strides[np.abs(strides).argmax()]
        scale = 0.5 + 0.1 * np.abs((one + other) @ strides)
        weights = robust_weights(np.abs((one - other) @ strides), scale) / scale**2
    return strides


def _pull_together(chain: Chain, poses: Poses, matches: Indices, slack: float) -> Floats:
    """(N, 3): the change that brings matched frames together, unless they are far apart."""
    count, (first, second) = len(poses.heading), matches.T
    gaps = poses.at(first).gap_to(poses.at(second))
    trust = robust_weights(gaps[:, 2], 4 * MATCH_RADIANS)
    trust *= robust_weights(np.hypot(gaps[:, 0], gaps[:, 1]), 2 * slack)
    links = csr_array((trust, (first, second)), shape=(count, count))
    links += links.T
    weights = np.array([slack, slack, MATCH_RADIANS]) ** -2
    pulls = [np.bincount(first, x, count) - np.bincount(second, x, count) for x in trust * gaps.T]
    fixes = Fixes(links.sum(1)[:, None, None] * np.diag(weights), np.column_stack(pulls) * weights)
    return chain.solve(fixes, lambda change: -(links @ change) * weights)


def _refit(walks: Walks, poses: Poses, inertia: Inertia, expected: Jolts) -> tuple[Poses, Inertia]:
    """Learn the pushes from the steps that were free, and take the unit and the pivot from them."""
    information = expected.certainty(inertia.jolts(walks, poses))
    weakest = np.linalg.eigvalsh(information[:, :2, :2])[:, 0]
    weights = np.column_stack([weakest, information[:, 2, 2]])
    poses = Inertia.fit(walks, poses.steps(), weights, FIRST_CARRY).gauge(walks)(poses)
    return poses, Inertia.fit(walks, poses.steps(), weights, FIRST_CARRY)
