"""The motion model of fixed steps, and the ways in which its parameters may be corrected."""

from typing import NamedTuple

import numpy as np

from worldclone.data.episode import Floats
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.motion.calibration import main_action
from worldclone.survey.motion.model import step_jacobian, step_residuals

SAME = np.array([4e-3, 4e-3, 2e-4])
"""Motions closer than this (steps ahead, steps aside, radians) cannot be told apart."""
DIFFERENCE_STEP = 1e-7


class RigidMotionModel(NamedTuple):
    """A `MotionModel` in which each action is one rigid motion, unless it is blocked."""

    motions: SE2
    """(A,)."""

    def steady(self) -> SE2:
        return self.motions

    def dead_reckon(self, odometry: Odometry) -> SE2:
        return odometry.dead_reckon(self.motions)

    def residuals(self, odometry: Odometry, poses: SE2) -> Floats:
        own = self.motions.take(odometry.actions)
        steps = SE2(own.position * odometry.moved, own.heading * odometry.moved)
        return step_residuals(odometry, poses, steps)

    def jacobian(self, odometry: Odometry, poses: SE2) -> Floats:
        own = self.motions.position[odometry.actions] * odometry.moved
        return step_jacobian(poses, own, np.zeros((3, len(odometry))))


def parameter_basis(odometry: Odometry, motions: SE2, tie: bool) -> tuple[Floats, Floats]:
    """The motions (A, 3), and the directions (K, A, 3) in which they may change."""
    table = motions.to_array()
    # The main step is the unit of length. A turn on the spot defines the agent's position.
    fixed = np.zeros(table.shape, bool)
    fixed[main_action(odometry, motions), :2] = True
    fixed[(motions.position == 0) & (odometry.blocked_rates() < 0.01), :2] = True
    fixed[odometry.blocked_rates() == 1] = True
    if tie:
        fixed |= np.abs(table) < SAME
        table[np.abs(table) < SAME] = 0
    directions, done = [], np.zeros(table.shape, bool)
    same_unit = np.array([0, 0, 1])
    for index in sorted(np.ndindex(table.shape), key=lambda index: not fixed[index]):
        if done[index]:
            continue
        group = np.zeros(table.shape, bool)
        if tie:
            alike = np.abs(np.abs(table) - abs(table[index])) < SAME
            group = alike & (same_unit == same_unit[index[1]]) & ~done & ~fixed
        group[index] = True
        signs = np.where(table < 0, -1.0, 1.0) * group
        size = abs(table[index]) if fixed[index] else np.abs(table[group]).mean()
        table[group] = (signs * size)[group]
        done |= group
        if not fixed[index]:
            directions.append(signs)
    return table, np.array(directions)


def motion_jacobian(odometry: Odometry, starts: SE2, table: Floats, directions: Floats) -> Floats:
    """(N, 3, K): how each frame's pose changes along each direction, with the starts fixed."""
    origins = starts.take(odometry.segment)
    poses = origins.compose(odometry.dead_reckon(SE2.from_array(table)))
    jacobian = np.empty((len(odometry), 3, len(directions)), np.float32)
    for k, direction in enumerate(directions):
        moved = origins.compose(
            odometry.dead_reckon(SE2.from_array(table + DIFFERENCE_STEP * direction))
        )
        jacobian[..., k] = poses.delta_to(moved) / DIFFERENCE_STEP
    return jacobian
