"""A first pose for every frame of an agent with momentum, to within about half a step.

Headings come first. Most wrong matches face the wrong way, so they are gone by the time of the
positions. The matches then pull the segments together, ever harder, and the rest lose their weight.
"""

import numpy as np
from scipy.sparse import csr_array
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.survey.config import GlobalConfig
from worldclone.survey.frontend.loops import FEWEST_LOOPS, find_loops
from worldclone.survey.geometry.occupancy import OccupancyGrid
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2, Indices, wrap
from worldclone.survey.initialization.neighbor_factors import NeighborFactors, solve_with_warp
from worldclone.survey.initialization.rotation_averaging import average_rotations
from worldclone.survey.motion.lagged_calibration import mean_translations
from worldclone.survey.motion.linear import LinearMotionModel
from worldclone.survey.motion.prior import MotionPrior, ProcessNoise
from worldclone.survey.optim.factors import UnaryFactors
from worldclone.survey.optim.robust import robust_weights

ROUGH_STEP = np.array([0.5, 0.5, 0.02])
"""The error of a step that is guessed from its action alone."""
FIRST_RETENTION = np.array([0.5, 0.0, 0.0])
"""Poses this rough only echo the retention that they were found with, so it is not fitted yet."""
SEARCHES = 2
TURN_SHARE = 0.04
"""The sigma of a turn in radians, for each step of a translation's."""
WALL_MARGIN = 0.7
"""A step that aims this near the edge of the visited area may have met a wall."""


def solve_positions(
    odometry: Odometry, features: Tensor, matches: Indices, turns: Floats, config: GlobalConfig
) -> tuple[SE2, LinearMotionModel] | None:
    """From the turn (N,) of each step. None if too few matches agree on the headings."""
    headings = average_rotations(odometry, matches, turns, config.rigid_steps)
    agreeing = np.abs(wrap(np.subtract(*headings[matches.T]))) < 5 * config.match_sigma_radians
    matches = matches[agreeing]
    loops = find_loops(odometry, matches)
    if agreeing.mean() < config.least_agreeing_share or len(loops) < FEWEST_LOOPS:
        return None
    steps = SE2(mean_translations(odometry, loops, turns, headings)[odometry.actions], turns)
    motion = LinearMotionModel.fit(odometry, steps, np.ones((len(odometry), 2)), np.zeros(3))
    poses, expected = (
        SE2(np.zeros(len(odometry), complex), headings),
        ProcessNoise(np.diag(ROUGH_STEP**2)),
    )
    for slack in config.match_sigmas_steps:
        prior = MotionPrior(odometry, poses, motion, expected)
        poses = poses.retract(
            _pull_together(prior, poses, matches, slack, config.match_sigma_radians)
        )

    sigmas = config.motion_sigmas_steps
    for search in range(SEARCHES):
        neighbors = None
        for sigma in sigmas[-1:] * len(sigmas) if search else sigmas:
            poses, motion = _refit(odometry, poses, motion, expected)
            neighbors = neighbors or NeighborFactors(odometry, features, poses)
            starts = np.roll(poses.position, 1)
            free = (
                poses.position - starts - SE2.from_array(motion.residuals(odometry, poses)).position
            )
            walls = OccupancyGrid(poses.position).contact_directions(starts, free, WALL_MARGIN)
            expected = ProcessNoise(walls + np.diag(np.square([sigma, sigma, TURN_SHARE * sigma])))
            prior = MotionPrior(odometry, poses, motion, expected)
            poses = poses.retract(solve_with_warp(prior, poses, neighbors.factors(poses)))
    return _refit(odometry, poses, motion, expected)


def _pull_together(
    prior: MotionPrior, poses: SE2, matches: Indices, slack: float, radians: float
) -> Floats:
    """(N, 3): the change that brings matched frames together, unless they are far apart."""
    count, (first, second) = len(poses.heading), matches.T
    gaps = poses.take(first).delta_to(poses.take(second))
    robust = robust_weights(gaps[:, 2], 4 * radians)
    robust *= robust_weights(np.hypot(gaps[:, 0], gaps[:, 1]), 2 * slack)
    links = csr_array((robust, (first, second)), shape=(count, count))
    links += links.T
    weights = np.array([slack, slack, radians]) ** -2
    rhs = [np.bincount(first, x, count) - np.bincount(second, x, count) for x in robust * gaps.T]
    factors = UnaryFactors(
        links.sum(1)[:, None, None] * np.diag(weights), np.column_stack(rhs) * weights
    )
    return prior.solve(factors, lambda change: -(links @ change) * weights)


def _refit(
    odometry: Odometry, poses: SE2, motion: LinearMotionModel, expected: ProcessNoise
) -> tuple[SE2, LinearMotionModel]:
    """Learn the gains from the steps that were free, and take the unit and the pivot from them."""
    information = expected.information(motion.residuals(odometry, poses))
    weakest = np.linalg.eigvalsh(information[:, :2, :2])[:, 0]
    weights = np.column_stack([weakest, information[:, 2, 2]])
    poses = LinearMotionModel.fit(odometry, poses.increments(), weights, FIRST_RETENTION).gauge(
        odometry
    )(poses)
    return poses, LinearMotionModel.fit(odometry, poses.increments(), weights, FIRST_RETENTION)
