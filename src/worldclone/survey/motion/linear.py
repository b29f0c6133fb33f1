"""The linear motion model of an agent with momentum."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_banded
from scipy.signal import lfilter
from scipy.sparse import csr_array, eye_array, hstack
from scipy.sparse.linalg import splu

from worldclone.data.episode import Floats
from worldclone.models.momentum import HISTORY
from worldclone.survey.geometry.occupancy import OccupancyGrid
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2, Indices
from worldclone.survey.motion.calibration import main_action
from worldclone.survey.motion.model import step_jacobian, step_residuals
from worldclone.survey.optim.robust import robust_weights

RIDGE = 3.0
"""In steps seen. A rare history falls back on the shorter one that it ends with."""
MOST_RETAINED = 0.95
EXACT_SCALES = (0.2, 0.1, 0.05, 0.03, 0.02, 0.01, 0.01)
ROOMY = 0.8
"""This many steps within the visited area, most steps are free."""
EVENED_HISTORIES = 64
STRETCH_STEPS = 30
LARGEST_SLIP = 0.15
"""In radians. A turn that is farther off has lost its place."""


class Gauge(NamedTuple):
    """Any point of the agent could serve as its position, and any length as the unit."""

    shift: SE2
    """(1,) from the old point to the new."""
    unit: float

    def __call__(self, poses: SE2) -> SE2:
        position, heading = poses.compose(self.shift)
        return SE2(position / self.unit, heading)


class LinearMotionModel(NamedTuple):
    """A `MotionModel` in which a step is an input that the last few actions choose, plus a share of
    the step before.

    It is an ARX model: `gains` weigh the inputs, and `retention` the last velocity.
    """

    gains: SE2
    """((A + 1) ** HISTORY,) by `histories`."""
    retention: Floats
    """As in `MomentumDynamics`."""

    @property
    def action_count(self) -> int:
        return round(len(self.gains.heading) ** (1 / HISTORY)) - 1

    def predict(self, before: SE2, history: Indices) -> SE2:
        gain, (strides, turns) = self.gains.take(history), _carried(before)
        return SE2(
            gain.position + strides @ self.retention[:2], gain.heading + turns @ self.retention[2:]
        )

    def residuals(self, odometry: Odometry, poses: SE2) -> Floats:
        free = self.predict(_previous(odometry, poses.increments()), histories(odometry))
        return step_residuals(odometry, poses, free)

    def jacobian(self, odometry: Odometry, poses: SE2) -> Floats:
        retention = self.retention[:, None] * np.roll(odometry.actions >= 0, 1)
        return step_jacobian(poses, self.gains.position[histories(odometry)], retention)

    def dead_reckon(self, odometry: Odometry) -> SE2:
        history, linked = histories(odometry), odometry.actions >= 0
        steps, (ground, agent, turning) = self.gains.take(history), self.retention
        turns = _recur(steps.heading * linked, turning * linked)
        kept = (ground * np.exp(-1j * np.roll(turns, 1)) + agent) * linked
        steps = SE2(_recur(steps.position * linked, kept), turns)
        heading = odometry.running_sum(steps.heading * linked)
        strides = np.exp(1j * np.roll(heading, 1)) * steps.position * linked
        return SE2(odometry.running_sum(strides), heading)

    def steady(self) -> SE2:
        count = self.action_count
        history = np.arange(count) * ((count + 1) ** np.arange(HISTORY)).sum()
        gains, (ground, agent, turning) = self.gains.take(history), self.retention
        turns = gains.heading / (1 - turning)
        return SE2(gains.position / (1 - agent - ground * np.exp(-1j * turns)), turns)

    @staticmethod
    def fit(
        odometry: Odometry, steps: SE2, weights: Floats, retention: Floats | SE2
    ) -> "LinearMotionModel":
        """Least squares, with `weights` (N, 2) for strides and turns.

        `retention` is kept as it is, or is fitted through smoother steps that serve as instruments:
        the noise in `steps` would shrink it.
        """
        kinds, history = odometry.action_count + 1, histories(odometry)
        rows = np.arange(kinds**HISTORY)
        # A gain is the sum of one term for each length of history.
        terms = hstack([_one_hot(rows % kinds**n, kinds**n) for n in range(1, HISTORY + 1)], "csr")
        design = _one_hot(history, len(rows)) @ terms
        weights = weights / (weights.mean(0) + 1e-12) * (odometry.actions >= 0)[:, None]
        carried = _carried(_previous(odometry, steps))
        given = (
            _carried(_previous(odometry, retention))
            if isinstance(retention, SE2)
            else np.split(retention, [2])
        )
        strides, by_stride = _regress(design, carried[0], steps.position, weights[:, 0], given[0])
        turns, by_turn = _regress(design, carried[1], steps.heading, weights[:, 1], given[1])
        return LinearMotionModel(
            SE2(terms @ strides, terms @ turns.real), np.append(by_stride, by_turn)
        )

    @staticmethod
    def from_exact(odometry: Odometry, poses: SE2) -> "LinearMotionModel":
        """From poses so good that the free steps stand out as those that fit."""
        ground = OccupancyGrid(poses.position)
        roomy = (ground.inward[ground.cells(poses.position)] > ROOMY)[:, None] + 1e-3
        steps, weights = poses.increments(), np.ones((len(odometry), 2))
        for scale in EXACT_SCALES:
            motion = LinearMotionModel.fit(odometry, steps, weights * roomy, steps)
            shift, turn = SE2.from_array(motion.residuals(odometry, poses))
            # An agent that is stuck would fit a model that never moves.
            moving = robust_weights(np.abs(shift), scale) * (np.abs(steps.position) + 0.05)
            weights = np.column_stack([moving, robust_weights(turn, scale / 5)])
        return motion

    def debiased(self, odometry: Odometry, poses: SE2, free: Floats) -> "LinearMotionModel":
        """With turns that add up rightly over long stretches of the steps that were `free` (N,).

        The error of a heading cancels between the steps before and after it. The error of a gain
        does not, so sums over many steps show it far more clearly than single steps do.
        """
        history, missed = histories(odometry), self.residuals(odometry, poses)[:, 2]
        free = free * (odometry.actions >= 0) * (np.abs(missed) < LARGEST_SLIP)
        common = np.argsort(-np.bincount(history), kind="stable")[:EVENED_HISTORIES]
        rows = np.column_stack([history[:, None] == common, missed]) * free[:, None]
        sums = lfilter([1], [1, 1 / STRETCH_STEPS - 1], rows, axis=0)[::4]
        design, target, change = sums[:, :-1], sums[:, -1], np.zeros(len(common))
        for _ in range(4):
            misses = target - design @ change
            weighted = design.T * robust_weights(misses, 4 * np.median(np.abs(misses)) + 1e-9)
            ridge = STRETCH_STEPS * np.eye(len(common))
            change = np.linalg.solve(weighted @ design + ridge, weighted @ target)
        turns = self.gains.heading.copy()
        turns[common] += change
        return LinearMotionModel(SE2(self.gains.position, turns), self.retention)

    def under(self, gauge: Gauge, odometry: Odometry) -> "LinearMotionModel":
        """The same free motion, of the poses that `gauge` gives."""
        steps = gauge(self.dead_reckon(odometry)).increments()
        fitted = LinearMotionModel.fit(odometry, steps, np.ones((len(odometry), 2)), self.retention)
        return LinearMotionModel(SE2(fitted.gains.position, self.gains.heading), self.retention)

    def gauge(self, odometry: Odometry) -> Gauge:
        """To the point that turns move least, and to the main action's full speed along +x."""
        strides, turns = self.steady()
        lever = np.exp(1j * turns) - 1
        pivot = -np.vdot(lever * odometry.uses, strides) / (
            np.abs(lever) ** 2 @ odometry.uses + 1e-9
        )
        strides = strides + lever * pivot
        main = strides[main_action(odometry, SE2(strides, turns))]
        return Gauge(SE2(np.array([pivot]), np.angle([main])), max(float(abs(main)), 1e-3))


def histories(odometry: Odometry) -> Indices:
    """(N,) the last HISTORY actions as the digits of a number, the latest lowest. A is none."""
    frames = np.arange(len(odometry))[:, None] - np.arange(HISTORY)
    kinds = odometry.action_count + 1
    actions = odometry.actions[np.maximum(frames, odometry.starts[odometry.segment, None])] % kinds
    return actions @ kinds ** np.arange(HISTORY)


def _recur(inputs: NDArray[Any], shares: NDArray[Any]) -> NDArray[Any]:
    """(N,): each value is its input plus its share of the value before."""
    bands = np.stack([np.ones(len(shares)), -np.roll(shares, -1)])
    return solve_banded(
        (1, 0), bands, inputs.astype(np.result_type(inputs, bands)), check_finite=False
    )


def _previous(odometry: Odometry, steps: SE2) -> SE2:
    """A segment is taken to start at rest."""
    linked = odometry.actions >= 0
    return SE2(np.roll(steps.position * linked, 1), np.roll(steps.heading * linked, 1))


def _carried(before: SE2) -> tuple[NDArray[Any], Floats]:
    """What `retention` weighs: strides (N, 2) and turns (N, 1)."""
    by_ground = np.exp(-1j * before.heading) * before.position
    return np.column_stack([by_ground, before.position]), before.heading[:, None]


def _one_hot(indices: Indices, count: int) -> csr_array:
    rows = np.arange(len(indices) + 1)
    return csr_array((np.ones(len(indices)), indices, rows), (len(indices), count))


def _regress(
    design: csr_array,
    carried: NDArray[Any],
    target: NDArray[Any],
    weights: Floats,
    shares: NDArray[Any],
) -> tuple[NDArray[Any], Floats]:
    """The coefficients of `design`, and the real shares (K,) of `carried` (N, K).

    `shares` are those, or instruments (N, K) for them.
    """
    weighted, values = design.T * weights, np.column_stack([carried, target])
    normal = (weighted @ design + RIDGE * eye_array(design.shape[1])).astype(complex)
    means = splu(normal.tocsc()).solve(weighted @ values)
    if shares.ndim == 2:
        moments = (shares.conj().T * weights @ (values - design @ means)).real / len(values)
        shares = np.linalg.solve(moments[:, :-1] + 1e-6 * np.eye(len(moments)), moments[:, -1])
        shares *= MOST_RETAINED / max(MOST_RETAINED, np.abs(shares).sum())
    return means[:, -1] - means[:, :-1] @ shares, shares
