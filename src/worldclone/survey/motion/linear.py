"""The linear motion model of an agent with momentum."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_banded
from scipy.optimize import nnls
from scipy.signal import lfilter
from scipy.sparse import csr_array, eye_array, hstack
from scipy.sparse.linalg import splu

from worldclone.data.episode import Floats
from worldclone.models.commands import LAGS
from worldclone.models.inertia import HISTORY
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2, Indices
from worldclone.survey.motion.calibration import main_action
from worldclone.survey.motion.model import step_jacobian, step_residuals
from worldclone.survey.optim.robust import robust_weights

RIDGE = 3.0
"""In steps seen. A rare history falls back on the shorter one that it ends with."""
USUAL_GAINS = np.array([0.1, 0.01])
"""Of one lagged term, on a stride and on a turn."""
UNKNOWN_START = np.array([0.5, 0.5, 0.15])
"""The error of a segment's first steps, before which the agent may have been moving."""
MOST_RETAINED = 0.95
LEAST_EFFECT = 3e-4
"""A share of the steps' mean square. Lags can stand in for the last retained share in free motion,
so it counts only as far as it explains more than this."""
EVENED_HISTORIES = 64
STRETCH_STEPS = 30
LARGEST_SLIP = 0.15
"""In radians. A turn that is farther off has lost its place."""
FULL_SPEED = 0.95
"""The quantile of the free strides that is the unit of length."""


class Gauge(NamedTuple):
    """Any point of the agent could serve as its position, and any length as the unit."""

    shift: SE2
    """(1,) from the old point to the new."""
    unit: float

    def __call__(self, poses: SE2) -> SE2:
        position, heading = poses.compose(self.shift)
        return SE2(position / self.unit, heading)


class LinearMotionModel(NamedTuple):
    """A `MotionModel` in which a step is an input that the recent actions choose, plus a share of
    the step before: an ARX model. An input's stride is counted halfway through its turn.
    """

    gains: SE2
    """((A + 1) ** HISTORY,) by `histories`."""
    retention: Floats
    """As in `MomentumDynamics`."""
    lagged: Floats
    """(LAGS · F, 3): what each of `Odometry.recent_terms` adds to the gain."""

    @property
    def action_count(self) -> int:
        return round(len(self.gains.heading) ** (1 / HISTORY)) - 1

    def inputs(self, odometry: Odometry) -> SE2:
        """(N,)."""
        return _inputs(self.gains.take(histories(odometry)), odometry.recent_terms @ self.lagged)

    def predict(self, before: SE2, inputs: SE2) -> SE2:
        strides, turns = _carried(before)
        return SE2(
            inputs.position + strides @ self.retention[:2],
            inputs.heading + turns @ self.retention[2:],
        )

    def free_steps(self, odometry: Odometry, steps: SE2) -> SE2:
        """(N,) each as it would have been after the one before, with nothing in its way."""
        return self.predict(_previous(odometry, steps), self.inputs(odometry))

    def residuals(self, odometry: Odometry, poses: SE2) -> Floats:
        return step_residuals(odometry, poses, self.free_steps(odometry, poses.increments()))

    def jacobian(self, odometry: Odometry, poses: SE2) -> Floats:
        retention = self.retention[:, None] * np.roll(odometry.actions >= 0, 1)
        return step_jacobian(poses, self.inputs(odometry).position, retention)

    def dead_reckon(self, odometry: Odometry) -> SE2:
        steps, linked = self.inputs(odometry), odometry.actions >= 0
        ground, agent, turning = self.retention
        turns = _recur(steps.heading * linked, turning * linked)
        kept = (ground * np.exp(-1j * np.roll(turns, 1)) + agent) * linked
        return odometry.integrate(SE2(_recur(steps.position * linked, kept), turns))

    def forgotten(self, odometry: Odometry) -> Floats:
        """(N, 3, 3): about the covariance that actions from before a segment add to each step."""
        older = self.lagged.reshape(LAGS, -1, 3)[::-1].cumsum(0)[::-1]
        x, y, turn = np.square(np.vstack([older, 0 * older[:1]])).sum(1).T
        variances = np.column_stack([x + y, x + y, turn]) / (
            1 if self.action_count == 1 else self.action_count
        )
        variances[1:HISTORY] += UNKNOWN_START**2
        return variances[odometry.ages.clip(max=LAGS), :, None] * np.eye(3)

    def full_speed(self, odometry: Odometry) -> float:
        strides = self.dead_reckon(odometry).increments().position[odometry.actions >= 0]
        return float(np.quantile(np.abs(strides), FULL_SPEED))

    def scaled(self, factor: float) -> "LinearMotionModel":
        gains = SE2(self.gains.position * factor, self.gains.heading)
        return LinearMotionModel(gains, self.retention, self.lagged * (factor, factor, 1))

    def steady(self) -> SE2:
        """Of continuous actions, about that of their mean."""
        count = self.action_count
        history = np.arange(count) * ((count + 1) ** np.arange(HISTORY)).sum()
        held = self.lagged.reshape(LAGS, -1, 3).sum(0)[:count]
        gains, (ground, agent, turning) = _inputs(self.gains.take(history), held), self.retention
        turns = gains.heading / (1 - turning)
        return SE2(gains.position / (1 - agent - ground * np.exp(-1j * turns)), turns)

    @staticmethod
    def fit(
        odometry: Odometry,
        steps: SE2,
        weights: Floats,
        retention: Floats | SE2,
        noise: Floats = USUAL_GAINS,
    ) -> "LinearMotionModel":
        """Least squares, with `weights` (N, 2) for strides and turns of some `noise` (2,).

        `retention` is kept as it is, or is fitted through smoother steps that serve as instruments:
        the noise in `steps` would shrink it.
        """
        kinds, history = odometry.action_count + 1, histories(odometry)
        rows = np.arange(kinds**HISTORY)
        # A gain is the sum of one term for each length of history.
        terms = hstack([_one_hot(rows % kinds**n, kinds**n) for n in range(1, HISTORY + 1)], "csr")
        design = _one_hot(history, len(rows)) @ terms, odometry.recent_terms
        weights = weights / (weights.mean(0) + 1e-12) * (odometry.actions >= 0)[:, None]
        carried, ridges = _carried(_previous(odometry, steps)), (noise / USUAL_GAINS) ** 2
        given = (
            _carried(_previous(odometry, retention))
            if isinstance(retention, SE2)
            else np.split(retention, [2])
        )
        turns, by_turn = _regress(
            *design, carried[1], steps.heading, weights[:, 1], given[1], ridges[1]
        )
        turns, late_turns = np.split(turns.real, [terms.shape[1]])
        halfway = np.exp(-0.5j * (design[0] @ turns + design[1] @ late_turns))
        strides, by_stride = _regress(
            *design,
            carried[0] * halfway[:, None],
            steps.position * halfway,
            weights[:, 0],
            given[0] * halfway[:, None] if given[0].ndim == 2 else given[0],
            ridges[0],
        )
        strides, late = np.split(strides, [terms.shape[1]])
        return LinearMotionModel(
            SE2(terms @ strides, terms @ turns),
            np.append(by_stride, by_turn),
            np.column_stack([late.real, late.imag, late_turns]),
        )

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
        return self._replace(gains=SE2(self.gains.position, turns))

    def under(self, gauge: Gauge, odometry: Odometry) -> "LinearMotionModel":
        """The same free motion, of the poses that `gauge` gives."""
        steps = gauge(self.dead_reckon(odometry)).increments()
        weights = np.ones((len(odometry), 2))
        fitted = LinearMotionModel.fit(odometry, steps, weights, self.retention, USUAL_GAINS / 10)
        lagged = np.column_stack([fitted.lagged[:, :2], self.lagged[:, 2]])
        return LinearMotionModel(
            SE2(fitted.gains.position, self.gains.heading), self.retention, lagged
        )

    def gauge(self, odometry: Odometry) -> Gauge:
        """To the point that turns move least, and to the main action's full speed along +x.
        Continuous actions have no main one, and only their unit changes."""
        if odometry.vector_terms is not None:
            return Gauge(SE2(np.zeros(1, complex), np.zeros(1)), self.full_speed(odometry))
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


def _inputs(gains: SE2, added: Floats) -> SE2:
    turns = gains.heading + added[:, 2]
    return SE2((gains.position + added[:, 0] + 1j * added[:, 1]) * np.exp(0.5j * turns), turns)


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
    sparse: csr_array,
    dense: Floats,
    carried: NDArray[Any],
    target: NDArray[Any],
    weights: Floats,
    shares: NDArray[Any],
    ridge: float,
) -> tuple[NDArray[Any], Floats]:
    """The coefficients of both designs in turn, and the real shares (K,) of `carried` (N, K).

    `shares` are those, or instruments (N, K) for them.
    """
    count, instruments = carried.shape[1], [shares] * (shares.ndim == 2)
    values = np.column_stack([carried, target, *instruments]).astype(complex).view(float)
    weighted, scaled = sparse.T * weights, dense * weights[:, None]
    solver = splu((weighted @ sparse + RIDGE * eye_array(sparse.shape[1])).tocsc())
    mixed, own = weighted @ dense, solver.solve(weighted @ values)
    eliminated = solver.solve(mixed)
    schur = scaled.T @ dense - mixed.T @ eliminated + ridge * np.eye(dense.shape[1])
    late = np.linalg.solve(schur, scaled.T @ values - mixed.T @ own)
    early = own - eliminated @ late
    left = (values - sparse @ early - dense @ late).view(complex)
    means = np.ascontiguousarray(np.vstack([early, late])).view(complex)
    if shares.ndim == 2:
        moments = (left[:, count + 1 :].conj().T * weights @ left[:, : count + 1]).real / len(
            values
        )
        least = np.full(len(moments), 1e-6)
        least[-1] += LEAST_EFFECT * (weights @ np.abs(target) ** 2) / len(values)
        shares = nnls(moments[:, :-1] + np.diag(least), moments[:, -1])[0]
        shares *= MOST_RETAINED / max(MOST_RETAINED, np.abs(shares).sum())
    return means[:, count] - means[:, :count] @ shares, shares
