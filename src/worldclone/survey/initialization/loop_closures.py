"""Measured loop closures, and what they say of the turns and of the steps' noise."""

import numpy as np

from worldclone.data.episode import Floats
from worldclone.models.commands import LAGS
from worldclone.survey.errors import NoSurvey
from worldclone.survey.frontend.loops import FEWEST_LOOPS, find_loops
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2, Indices, wrap
from worldclone.survey.motion.fusion import Measured, StepFusion, StepNoise
from worldclone.survey.motion.linear import LinearMotionModel, histories
from worldclone.survey.optim.frame_graph import Edges
from worldclone.survey.optim.robust import robust_weights
from worldclone.survey.two_view.views import VAGUE, DepthViews

SCALES = np.geomspace(0.55, 1.8, 600)
"""Of the turns, which were measured with a guess at the field of view."""
CORRECTED_HISTORIES = 48
TURN_TOLERANCES = (0.4, 0.3, 0.2, 0.12, 0.08, 0.06)
TURN_RIDGE = 300.0
"""A loop's gap in heading is this much less sure than a gain, in variance."""
MOST_LOOPS = 80_000
MATCH_NOISE = (0.3, 1.5)
"""The bounds on the usual distance between two views that look alike, in steps."""
CLOSING = np.array([0.5, 0.08])
"""The gap in steps and radians at which a loop counts a quarter."""


AS_GOOD = 0.98
TRIED_NOISE = (0.012, 0.04, 0.12, 0.4), (0.0007, 0.004, 0.015, 0.06), (0.0007, 0.01, 0.03, 0.1)


def close_loops(views: DepthViews, matches: Indices) -> tuple[Edges, float]:
    """The motions of those matches that show where they are, and the usual length of one."""
    some = matches[:: 1 + len(matches) // MOST_LOOPS]
    found = views.align(some, np.zeros((len(some), 1, 3)), VAGUE / 1.5)
    own = found.covariance()
    telling = (own[:, 0, 0] + own[:, 1, 1] < VAGUE[0] ** 2 / 2) & (found.overlaps > 0.5)
    if telling.sum() < FEWEST_LOOPS:
        raise NoSurvey("too few views recur")
    noise = np.median(np.hypot(*found.motions[telling, :2].T)).clip(*MATCH_NOISE)
    return Edges(some, found.motions, Measured(found.motions, own).information()).take(
        telling
    ), float(noise)


def closing_turns(odometry: Odometry, motion: LinearMotionModel, loops: Edges) -> LinearMotionModel:
    """The model with the turns that close the loops. A bias that no single step shows adds up."""
    quads, through = _quadrilaterals(odometry, loops)
    turns, history = motion.dead_reckon(odometry).heading, histories(odometry)
    common = np.argsort(-np.bincount(history), kind="stable")[:CORRECTED_HISTORIES]
    terms = odometry.recent_terms[:, : odometry.recent_terms.shape[1] // LAGS]
    design, signs = np.hstack([terms, history[:, None] == common]), np.array([-1, 1, 1, -1])
    surplus = np.tensordot(signs, odometry.running_sum(design)[quads.T], 1)
    gaps = signs @ turns[quads.T] + through[1].heading - through[0].heading
    change = np.zeros(design.shape[1])
    for tolerance in TURN_TOLERANCES:
        missed = wrap(gaps + surplus @ change)
        weighted = surplus.T * robust_weights(missed, tolerance)
        change -= np.linalg.solve(
            weighted @ surplus + TURN_RIDGE * np.eye(len(change)),
            weighted @ missed + TURN_RIDGE * change,
        )
    change *= 1 - motion.retention[2]
    lagged, gains = motion.lagged.copy(), motion.gains.heading.copy()
    lagged[: terms.shape[1], 2] += change[: terms.shape[1]]
    gains[common] += change[terms.shape[1] :]
    return LinearMotionModel(SE2(motion.gains.position, gains), motion.retention, lagged)


def best_noise(fusion: StepFusion, loops: Edges) -> StepNoise:
    """The least with which the steps close about as many loops as with any."""
    quads, through = _quadrilaterals(fusion.odometry, loops)

    def closed(noise: StepNoise) -> float:
        poses = fusion.odometry.integrate(SE2.from_array(fusion.edges(noise).motions))
        one, other = (
            poses.take(quads[:, k]).inverse().compose(poses.take(quads[:, k + 2])) for k in (0, 1)
        )
        gaps = one.compose(through[1]).delta_to(through[0].compose(other))
        sizes = np.column_stack([np.hypot(gaps[:, 0], gaps[:, 1]), gaps[:, 2]])
        return float(robust_weights(sizes, CLOSING).prod(1).sum())

    best = StepNoise()
    if len(quads) < FEWEST_LOOPS:
        return best
    for axis in (1, 2, 0):
        tried = [best._replace(**{best._fields[axis]: value}) for value in TRIED_NOISE[axis]]
        scores = np.array([closed(each) for each in tried])
        best = tried[np.argmax(scores >= AS_GOOD * scores.max())]
    return best


def turn_scale(odometry: Odometry, turns: Floats, matches: Indices) -> float:
    """The factor of the turns (N,) that brings most loops to whole circles. 1 if few go round."""
    first, second, third, fourth = odometry.running_sum(turns)[find_loops(odometry, matches).T]
    net = third - first - fourth + second
    counts, edges = np.histogram(np.abs(net), 2000, (np.pi, 9 * np.pi))
    if counts.sum() < FEWEST_LOOPS:
        return 1.0
    gaps = wrap(np.outer(SCALES, (edges[1:] + edges[:-1]) / 2))
    return float(SCALES[(robust_weights(gaps, 4 * CLOSING[1]) @ counts).argmax()])


def _quadrilaterals(odometry: Odometry, loops: Edges) -> tuple[Indices, list[SE2]]:
    """`find_loops`, and the measured motion of each loop's two matches. The pairs are sorted."""
    quads, keys = find_loops(odometry, loops.pairs), loops.pairs @ (len(odometry), 1)
    rows = (np.searchsorted(keys, half @ (len(odometry), 1)) for half in np.split(quads, 2, 1))
    return quads, [SE2.from_array(loops.motions[each]) for each in rows]
