"""How a walker with momentum moves where no wall is in its way."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter
from scipy.sparse import csr_array, eye_array, hstack
from scipy.sparse.linalg import splu

from worldclone.data.episode import Floats
from worldclone.models.momentum import HISTORY
from worldclone.survey.geometry.occupancy import Footprint
from worldclone.survey.geometry.odometry import Indices, Poses, Walks
from worldclone.survey.motion.calibration import main_action, robust_weights

RIDGE = 3.0
"""In steps seen. A rare history falls back on the shorter one that it ends with."""
MOST_CARRIED = 0.95
SETTLING_STEPS, COASTING_STEPS = 100, 12
EXACT_SCALES = (0.2, 0.1, 0.05, 0.03, 0.02, 0.01, 0.01)
ROOMY = 0.8
"""This many steps within the walked ground, most steps are free."""
EVENED_HISTORIES = 64
STRETCH_STEPS = 30
LARGEST_SLIP = 0.15
"""In radians. A turn that is farther off has lost its place."""


class Gauge(NamedTuple):
    """Any point of the walker could serve as its position, and any length as the unit."""

    shift: Poses
    """(1,) from the old point to the new."""
    unit: float

    def __call__(self, poses: Poses) -> Poses:
        position, heading = poses.then(self.shift)
        return Poses(position / self.unit, heading)


class Inertia(NamedTuple):
    """A free step is a push that the last few actions choose, plus a share of the step before.

    Fixed steps are the case in which nothing is carried and only the latest action counts.
    """

    pushes: Poses
    """((A + 1) ** HISTORY,) by `histories`."""
    carry: Floats
    """As in `MomentumDynamics`."""

    @property
    def action_count(self) -> int:
        return round(len(self.pushes.heading) ** (1 / HISTORY)) - 1

    def following(self, before: Poses, history: Indices) -> Poses:
        push, (strides, turns) = self.pushes.at(history), _carried(before)
        return Poses(
            push.position + strides @ self.carry[:2], push.heading + turns @ self.carry[2:]
        )

    def jolts(self, walks: Walks, poses: Poses) -> Floats:
        """(N, 3): what walls and noise added to each step, along the map's axes."""
        steps = poses.steps()
        free = self.following(_previous(walks, steps), histories(walks))
        shift = np.exp(1j * np.roll(poses.heading, 1)) * (steps.position - free.position)
        return Poses(shift, steps.heading - free.heading).table() * (walks.actions >= 0)[:, None]

    def coast(self, walks: Walks) -> Poses:
        """(N,) poses from each leg's start, had there been no wall."""
        history, linked = histories(walks), walks.actions >= 0
        steps = self.pushes.at(history)
        for _ in range(COASTING_STEPS):
            steps = self.following(_previous(walks, steps), history)
        heading = walks.running_sum(steps.heading * linked)
        strides = np.exp(1j * np.roll(heading, 1)) * steps.position * linked
        return Poses(walks.running_sum(strides), heading)

    def steady(self) -> Poses:
        """(A,) what each action comes to when it is held."""
        count = self.action_count
        history = np.arange(count) * ((count + 1) ** np.arange(HISTORY)).sum()
        steps = self.pushes.at(history)
        for _ in range(SETTLING_STEPS):
            steps = self.following(steps, history)
        return steps

    @staticmethod
    def fit(walks: Walks, steps: Poses, weights: Floats, carry: Floats | Poses) -> "Inertia":
        """Least squares, with `weights` (N, 2) for strides and turns.

        `carry` is kept as it is, or is fitted through smoother steps that serve as instruments:
        the noise in `steps` would shrink it.
        """
        kinds, history = walks.action_count + 1, histories(walks)
        rows = np.arange(kinds**HISTORY)
        # A push is the sum of one term for each length of history.
        terms = hstack([_one_hot(rows % kinds**n, kinds**n) for n in range(1, HISTORY + 1)], "csr")
        design = _one_hot(history, len(rows)) @ terms
        weights = weights / (weights.mean(0) + 1e-12) * (walks.actions >= 0)[:, None]
        carried = _carried(_previous(walks, steps))
        given = (
            _carried(_previous(walks, carry)) if isinstance(carry, Poses) else np.split(carry, [2])
        )
        strides, by_stride = _regress(design, carried[0], steps.position, weights[:, 0], given[0])
        turns, by_turn = _regress(design, carried[1], steps.heading, weights[:, 1], given[1])
        return Inertia(Poses(terms @ strides, terms @ turns.real), np.append(by_stride, by_turn))

    @staticmethod
    def of_exact(walks: Walks, poses: Poses) -> "Inertia":
        """From poses so good that the free steps stand out as those that fit."""
        ground = Footprint(poses.position)
        roomy = (ground.inward[ground.cells(poses.position)] > ROOMY)[:, None] + 1e-3
        steps, weights = poses.steps(), np.ones((len(walks), 2))
        for scale in EXACT_SCALES:
            inertia = Inertia.fit(walks, steps, weights * roomy, steps)
            shift, turn = Poses.of(inertia.jolts(walks, poses))
            # A walker that is stuck would fit an inertia that never moves.
            moving = robust_weights(np.abs(shift), scale) * (np.abs(steps.position) + 0.05)
            weights = np.column_stack([moving, robust_weights(turn, scale / 5)])
        return inertia

    def evened(self, walks: Walks, poses: Poses, free: Floats) -> "Inertia":
        """With turns that add up rightly over long stretches of the steps that were `free` (N,).

        The error of a heading cancels between the steps before and after it. The error of a push
        does not, so sums over many steps show it far more clearly than single steps do.
        """
        history, missed = histories(walks), self.jolts(walks, poses)[:, 2]
        free = free * (walks.actions >= 0) * (np.abs(missed) < LARGEST_SLIP)
        common = np.argsort(-np.bincount(history), kind="stable")[:EVENED_HISTORIES]
        rows = np.column_stack([history[:, None] == common, missed]) * free[:, None]
        sums = lfilter([1], [1, 1 / STRETCH_STEPS - 1], rows, axis=0)[::4]
        design, target, change = sums[:, :-1], sums[:, -1], np.zeros(len(common))
        for _ in range(4):
            misses = target - design @ change
            weighted = design.T * robust_weights(misses, 4 * np.median(np.abs(misses)) + 1e-9)
            ridge = STRETCH_STEPS * np.eye(len(common))
            change = np.linalg.solve(weighted @ design + ridge, weighted @ target)
        turns = self.pushes.heading.copy()
        turns[common] += change
        return Inertia(Poses(self.pushes.position, turns), self.carry)

    def under(self, gauge: Gauge, walks: Walks) -> "Inertia":
        """The same free motion, of the poses that `gauge` gives."""
        steps = gauge(self.coast(walks)).steps()
        fitted = Inertia.fit(walks, steps, np.ones((len(walks), 2)), self.carry)
        return Inertia(Poses(fitted.pushes.position, self.pushes.heading), self.carry)

    def gauge(self, walks: Walks) -> Gauge:
        """To the point that turns move least, and to the main action's full speed along +x."""
        strides, turns = self.steady()
        lever = np.exp(1j * turns) - 1
        pivot = -np.vdot(lever * walks.uses, strides) / (np.abs(lever) ** 2 @ walks.uses + 1e-9)
        strides = strides + lever * pivot
        main = strides[main_action(walks, Poses(strides, turns))]
        return Gauge(Poses(np.array([pivot]), np.angle([main])), max(float(abs(main)), 1e-3))


def histories(walks: Walks) -> Indices:
    """(N,) the last HISTORY actions as the digits of a number, the latest lowest. A is none."""
    frames = np.arange(len(walks))[:, None] - np.arange(HISTORY)
    kinds = walks.action_count + 1
    actions = walks.actions[np.maximum(frames, walks.starts[walks.leg, None])] % kinds
    return actions @ kinds ** np.arange(HISTORY)


def _previous(walks: Walks, steps: Poses) -> Poses:
    """A leg is taken to start at rest."""
    linked = walks.actions >= 0
    return Poses(np.roll(steps.position * linked, 1), np.roll(steps.heading * linked, 1))


def _carried(before: Poses) -> tuple[NDArray[Any], Floats]:
    """What `carry` weighs: strides (N, 2) and turns (N, 1)."""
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
        shares *= MOST_CARRIED / max(MOST_CARRIED, np.abs(shares).sum())
    return means[:, -1] - means[:, :-1] @ shares, shares
