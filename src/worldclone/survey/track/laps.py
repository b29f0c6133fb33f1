"""The poses of all laps at once: headings by angular synchronisation, then positions.

Matches between laps are seldom wrong, so one global solve is safe. It also closes the track, which
registering piece by piece would leave open.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d
from scipy.sparse import csr_array, diags_array, eye_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from worldclone.data.episode import Floats
from worldclone.models.scene.stored_views import MeanScene
from worldclone.survey.errors import NoSurvey
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2, Complex, Indices, Mask
from worldclone.survey.motion.fitting import fit_motion
from worldclone.survey.optim.frame_graph import Edges, solve_frames
from worldclone.survey.optim.robust import robust_weights
from worldclone.survey.track.flow import MeanFlow

HALF_FOVS = (0.15, 2.0)
BIAS_FRAMES = 8
FEWEST_RETURNS = 10
HEADING_TOLERANCES = (2.0, 0.8, 0.4)
"""In each round, the gap in radians at which a match counts a quarter."""
POSITION_TOLERANCES = (200, 50, 12)
MATCH_SHARE = 0.01
"""The weight of a match in those rounds, beside a step's."""
POWER_STEPS = 12
REFINING_SIGMAS = (8, 5, 4)
LEAST_PART = 0.05
"""A part of the graph with a smaller share of the frames is dropped."""
GAP = 50
"""Between parts, in steps. Laps in opposite directions share no view, and are mapped apart."""


class Laps(NamedTuple):
    poses: SE2
    mapped: Mask
    """(N,)."""
    scene: MeanScene


def map_laps(
    flow: MeanFlow, odometry: Odometry, changes: Floats, matches: Indices, returns: Indices
) -> Laps:
    """`changes` (N,) are those of the picture in each step, as multiples of the usual.
    `returns` are as `first_returns` gives them."""
    linked, turns = odometry.actions >= 0, np.zeros(len(odometry))
    steps = flow.steps(pairs := np.flatnonzero(linked)[:, None] - (1, 0), changes[linked])
    turns[linked] = steps.motions[:, 2]
    turns[:] = _debiased(odometry, turns)
    half_fov = float(flow.scene.half_fov * _closing_factor(turns, returns))
    if HALF_FOVS[0] < half_fov < HALF_FOVS[1]:
        turns *= half_fov / flow.scene.half_fov
        flow.scene = flow.scene.model_copy(update={"half_fov": half_fov})
    steps.motions[:, 2], loops = turns[linked], flow.offsets(matches)

    poses = _synchronised(steps, loops, len(odometry))
    for sigmas in REFINING_SIGMAS:
        closures = loops.robust(poses, sigmas, 1)
        poses = solve_frames(poses, *(each.normal_equations(poses) for each in (steps, closures)))
    return Laps(*_side_by_side(poses, np.vstack([pairs, closures.pairs])), flow.scene)


def _debiased(odometry: Odometry, turns: Floats) -> Floats:
    """A near wall on one side passes for a turn. So over long stretches, the commands count."""
    steps, linked = SE2(np.ones(len(turns), complex), turns), odometry.actions >= 0
    motion = fit_motion(odometry, steps, np.ones((len(turns), 1)))
    left = (turns - motion.dead_reckon(odometry).increments().heading) * linked
    return turns - gaussian_filter1d(left - left.mean(), BIAS_FRAMES) * linked


def _closing_factor(turns: Floats, returns: Indices) -> float:
    """Of the turns (N,), with which a lap comes to one circle. 1 if few are driven in a row."""
    if len(returns) < FEWEST_RETURNS:
        return 1.0
    return 2 * np.pi / (np.median(np.abs(np.diff(turns.cumsum()[returns]))) + 1e-9)


def _synchronised(steps: Edges, loops: Edges, count: int) -> SE2:
    pairs, linked = np.vstack([steps.pairs, loops.pairs]), len(steps.pairs)
    strides, turns = SE2.from_array(np.vstack([steps.motions, loops.motions]))

    def weighted(rows: csr_array, gaps: Complex, tolerance: float) -> csr_array:
        weights = MATCH_SHARE * robust_weights(np.abs(gaps), tolerance)
        weights[:linked] = 1
        return rows.conj().T @ diags_array(weights)

    rows, facing = _incidence(pairs, np.exp(1j * turns), count), np.ones(count, complex)
    gaps = np.zeros(len(pairs), complex)
    for tolerance in HEADING_TOLERANCES:
        solver = _factorised(weighted(rows, gaps, tolerance) @ rows)
        for _ in range(POWER_STEPS):
            facing = np.exp(1j * np.angle(solver(facing)))
        gaps = rows @ facing
    rows, moves = _incidence(pairs, np.ones(len(pairs)), count), facing[pairs[:, 0]] * strides
    gaps = 0 * moves
    for tolerance in POSITION_TOLERANCES:
        transposed = weighted(rows, gaps, tolerance)
        places = _factorised(transposed @ rows)(transposed @ moves)
        gaps = rows @ places - moves
    return SE2(places, np.angle(facing))


def _incidence(pairs: Indices, factors: NDArray[np.inexact], count: int) -> csr_array:
    """Each row is the second's value less a factor times the first's."""
    values = np.column_stack([-factors, np.ones(len(pairs))]).astype(complex).flatten()
    return csr_array((values, pairs.flatten(), 2 * np.arange(len(pairs) + 1)), (len(pairs), count))


def _factorised(normal: csr_array) -> Callable[[Complex], Complex]:
    damped = (normal + 1e-10 * eye_array(normal.shape[0])).tocsc()
    return splu(damped, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}).solve


def _side_by_side(poses: SE2, pairs: Indices) -> tuple[SE2, Mask]:
    count, places, edge = len(poses.heading), poses.position.copy(), 0.0
    _, parts = connected_components(
        csr_array((np.ones(len(pairs)), pairs.T), (count, count)), False
    )
    large = np.bincount(parts) >= LEAST_PART * count
    if not large.any():
        raise NoSurvey("the laps do not join up")
    for part in np.flatnonzero(large):
        own = places[parts == part]
        places[parts == part] += edge - own.real.min() - 0.5j * (own.imag.min() + own.imag.max())
        edge += np.ptp(own.real) + GAP
    return SE2((places - (edge - GAP) / 2) * large[parts], poses.heading), large[parts]
