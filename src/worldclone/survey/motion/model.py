"""What mapping and localisation ask of a motion model."""

from typing import Protocol

import numpy as np

from worldclone.data.episode import Floats
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2, Complex

SPAN = 9
"""The unknowns that one motion residual may depend on: three poses."""


class MotionModel(Protocol):
    """How an agent moves where nothing is in its way. It is a named tuple of arrays and `SE2`s."""

    def steady(self) -> SE2:
        """(A,) what each action comes to when it is held."""

    def dead_reckon(self, odometry: Odometry) -> SE2:
        """(N,) poses from each segment's start."""

    def residuals(self, odometry: Odometry, poses: SE2) -> Floats:
        """(N, 3): what obstacles and noise added to each step, along the map's axes."""

    def jacobian(self, odometry: Odometry, poses: SE2) -> Floats:
        """(N, 3, SPAN): how each residual changes with the last three poses, the oldest first."""


def step_residuals(odometry: Odometry, poses: SE2, predicted: SE2) -> Floats:
    """`MotionModel.residuals`, given each `predicted` step (N,) in the agent's own frame."""
    steps = poses.increments()
    shift = np.exp(1j * np.roll(poses.heading, 1)) * (steps.position - predicted.position)
    residuals = SE2(shift, steps.heading - predicted.heading).to_array()
    return residuals * (odometry.actions >= 0)[:, None]


def step_jacobian(poses: SE2, own: Complex, retention: Floats) -> Floats:
    """`MotionModel.jacobian`, for steps that are a translation of their `own` (N,) plus shares
    (3, N) of the step before: on the ground, by the agent, and of its turn."""
    by_ground, by_agent, by_turn = retention
    stride, turn = (np.roll(part, 1) - np.roll(part, 2) for part in poses)
    steered, gain = by_agent * np.exp(1j * turn), np.exp(1j * np.roll(poses.heading, 1)) * own
    kept, one = by_ground + steered, np.ones(len(own))
    oldest = kept, 1j * kept, 1j * steered * stride
    middle = -1 - kept, -1j * (1 + kept), -1j * (gain + steered * stride)
    position = np.column_stack([*oldest, *middle, one, 1j * one, 0 * one])
    heading = np.zeros(position.shape)
    heading[:, 2], heading[:, 5], heading[:, 8] = by_turn, -1 - by_turn, 1
    return np.stack([position.real, position.imag, heading], 1)
