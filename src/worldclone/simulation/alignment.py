"""Laying a discovered map over the true one. Points of the plane are complex numbers here."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import Actions, Floats

Points = NDArray[np.complexfloating]

TRIAL_PAIRS = 64
REFITS = 10
STANDING_SHARE = 1e-3
"""Of the longest move: anything shorter is a turn on the spot or a blocked step."""
FULL_SPEED = 0.95
"""A quantile of an action's moves. Momentum and walls leave most of them shorter."""


class Similarity(NamedTuple):
    """A mirroring if asked, then a rotation and scaling by `factor`, then a shift."""

    factor: complex = 1
    shift: complex = 0
    mirrored: bool = False

    def __call__(self, points: Points) -> Points:
        return self.factor * (points.conj() if self.mirrored else points) + self.shift


def as_points(rows: Floats) -> Points:
    """(..., ≥ 2) with x and y first → (...)."""
    return rows[..., 0].astype(np.float64) + 1j * rows[..., 1].astype(np.float64)


def align(found: Points, true: Points, seed: int) -> Similarity:
    """The similarity from `found` to `true` that best fits the better half of the points."""
    pairs = np.random.default_rng(seed).integers(len(found), size=(TRIAL_PAIRS, 2))
    trials = [_fit(found[p], true[p], mirrored) for p in pairs for mirrored in (False, True)]
    best = min(trials, key=lambda trial: np.median(abs(trial(found) - true)))
    for _ in range(REFITS):
        distances = abs(best(found) - true)
        near = distances <= np.median(distances)
        best = _fit(found[near], true[near], best.mirrored)
    return best


def step_length(poses: Sequence[Floats], actions: Sequence[Actions]) -> float | None:
    """How far the longest action moves the walker at full speed. Vectors count as one action."""
    moves = np.concatenate([abs(np.diff(as_points(walk))) for walk in poses])
    taken = np.concatenate([each if each.ndim == 1 else np.zeros(len(each)) for each in actions])
    moved = moves > STANDING_SHARE * moves.max()
    full = [np.quantile(moves[moved & (taken == a)], FULL_SPEED) for a in np.unique(taken[moved])]
    return float(max(full)) if full else None


def _fit(found: Points, true: Points, mirrored: bool) -> Similarity:
    """Least squares."""
    source = found.conj() if mirrored else found
    centred = source - source.mean()
    spread = np.vdot(centred, centred).real
    factor = np.vdot(centred, true - true.mean()) / spread if spread else 0
    return Similarity(complex(factor), complex(true.mean() - factor * source.mean()), mirrored)
