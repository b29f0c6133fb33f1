"""The loop equations of `calibration`, for steps that depend on the actions before them."""

import numpy as np
from scipy.linalg import null_space

from worldclone.data.episode import Floats
from worldclone.survey.config import MatchConfig
from worldclone.survey.frontend.loops import FEWEST_LOOPS, find_loops
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import Complex, Indices, wrap
from worldclone.survey.motion.calibration import (
    FEWEST_USES,
    MOMENTUM_DRIFT,
    fit_translations,
    least_opening,
    refine_turns,
    turn_sizes,
)
from worldclone.survey.optim.robust import robust_weights

GOOD_CLOSING = 0.5
"""A share of the best. Multiples of the right turn close as well or, where the world looks alike
both ways, better. So the smallest that closes this well is taken."""


def step_turns(
    odometry: Odometry, matches: Indices, rough: Floats, config: MatchConfig
) -> Floats | None:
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
    return refine_turns(surplus, ratios * size, config)[actions] * odometry.moved


def closing(odometry: Odometry, matches: Indices, turns: Floats, config: MatchConfig) -> float:
    """About how many loops come back to their heading, if the steps turn by `turns` (N,)."""
    first, second, third, fourth = odometry.running_sum(turns)[find_loops(odometry, matches).T]
    return float(
        robust_weights(wrap(third - first - fourth + second), config.heading_sigma_radians).sum()
    )


def mean_translations(
    odometry: Odometry, loops: Indices, turns: Floats, headings: Floats
) -> Complex:
    """(A,) those that open the loops least, the longest 1."""
    taken = odometry.actions[:, None] == np.arange(odometry.action_count)
    sums = odometry.running_sum(taken * np.exp(1j * np.roll(headings, 1))[:, None])[loops.T]
    one, other = sums[2] - sums[0], sums[3] - sums[1]
    # A point that only swings round the agent as it turns would close every loop.
    lever = (np.exp(1j * turns) - 1) @ taken
    used = np.eye(odometry.action_count)[:, (one != other).any(0)]
    basis = used @ null_space(lever.conj()[None] @ used)
    return fit_translations(one - other, (one + other) / 2, basis, MOMENTUM_DRIFT)
