"""Steps that actions do not fix: what was measured, weighed against the motion model."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from worldclone.data.episode import Floats
from worldclone.survey.geometry.occupancy import OccupancyGrid
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2, Mask
from worldclone.survey.motion.linear import LinearMotionModel
from worldclone.survey.motion.prior import ProcessNoise
from worldclone.survey.motion.sliding import explain_strides
from worldclone.survey.optim.frame_graph import Edges

DEPTH_ERROR = 0.3
"""The error of a length that rests on monocular depth, as a share."""
WALL_MARGIN = 0.7
"""A step that aims this near the edge of the visited area may have met an obstacle."""
UNSEEN_CONTACT = 0.3
FRICTION = 0.05
"""What a contact takes from a stride in any direction: in steps, and along a wall as a share."""
LEVEL = np.diag([1.0, 1, 0])
PASSES = 2
"""A free step depends on what became of the one before."""


class Measured(NamedTuple):
    """N motions as ahead, left and turn."""

    motions: Floats
    covariance: Floats
    """(N, 3, 3), if depth had its right scale."""

    def information(self) -> Floats:
        """(N, 3, 3), where that scale is monocular depth's."""
        strides = DEPTH_ERROR * self.motions * (1, 1, 0)
        return np.linalg.inv(self.covariance + strides[:, :, None] * strides[:, None])


class StepNoise(NamedTuple):
    """How far a step departs from the motion model, in steps and radians."""

    stride: float = 0.05
    turn: float = 0.004
    twist: float = 0.03
    """What a contact adds to the turn."""


class StepFusion:
    def __init__(self, odometry: Odometry, motion: LinearMotionModel, measured: Measured) -> None:
        self.odometry, self.motion, (self.measured, covariance) = odometry, motion, measured
        self.forgotten, self.information = motion.forgotten(odometry), measured.information()
        steps, usual = motion.dead_reckon(odometry).increments(), StepNoise()
        # A turn and a step aside look alike, so the model's turn sharpens the stride.
        gains = covariance[:, :, 2] / (covariance[:, 2, 2, None] + 4 * usual.turn**2)
        left = covariance - gains[:, :, None] * covariance[:, None, 2] + self.forgotten
        slack = left[:, :2, :2] + usual.stride**2 * np.eye(2)
        for _ in range(PASSES):
            self.free = motion.free_steps(odometry, steps)
            held = self.measured + gains * (self.free.heading - self.measured[:, 2])[:, None]
            self.held, turns = SE2.from_array(held)
            self.strides = explain_strides(
                self.free.position, self.held, slack, odometry.actions < 0
            )
            steps = SE2(self.strides.mean, turns)

    def clear(self) -> Floats:
        """(N, 1): near 1 for a step that is far from any contact."""
        return (1 - maximum_filter1d(self.strides.contact, 5)[:, None]) ** 4 + 1e-3

    def edges(self, noise: StepNoise) -> Edges:
        """(N,) into each frame, before there is a map."""
        covariance = self._free_covariance(noise)
        covariance[:, :2, :2] += self.strides.covariance
        expected = SE2(self.strides.mean, self.free.heading).to_array()
        pairs = np.arange(len(self.odometry))[:, None] + (-1, 0)
        return Edges(pairs, *self._fused(expected, covariance, self.information))

    def process_noise(self, noise: StepNoise, poses: SE2, usable: Mask) -> ProcessNoise:
        """Once there is one, of the `usable` frames (N,). The edge of the visited area then shows
        the way in which an obstacle can have pushed each step back, and leaves the other firm."""
        before = poses.take(np.arange(len(self.odometry)) - 1)
        free = self.motion.free_steps(self.odometry, poses.increments())
        aimed, turns = free.position * np.exp(1j * before.heading), before.rotations()
        ground = OccupancyGrid(poses.position[usable])
        walls = turns.mT @ ground.contact_directions(before.position, aimed, WALL_MARGIN) @ turns
        near = np.trace(walls, axis1=1, axis2=2).clip(max=1)
        # A post is too thin to leave a gap in that area, and a corner too blurred to stop anything.
        sliding = np.abs(self.strides.mean) > np.abs(self.free.position) / 2
        elsewhere = (UNSEEN_CONTACT * self.strides.contact**2 * (1 - near * sliding)) ** 2
        pushes = walls + (elsewhere + near * (FRICTION * np.abs(aimed)) ** 2)[:, None, None] * LEVEL
        lost = SE2(self.strides.mean - free.position, 0 * near).to_array()[..., None]
        lost = pushes @ np.linalg.solve(pushes + UNSEEN_CONTACT**2 * np.eye(3), lost)
        # Depth is poor close to things, which matters only if they seemed to move.
        doubt = near * (self.measured[:, :2] ** 2).sum(1)
        vague = np.linalg.inv(np.linalg.inv(self.information) + doubt[:, None, None] * LEVEL)
        covariance = self._free_covariance(noise) + pushes
        mean, information = self._fused(free.to_array() + lost[..., 0], covariance, vague)
        covariance = turns @ np.linalg.inv(information) @ turns.mT
        covariance[:, 2, :2] = covariance[:, :2, 2] = 0
        return ProcessNoise(covariance, (turns @ (mean - free.to_array())[..., None])[..., 0])

    def _free_covariance(self, noise: StepNoise) -> Floats:
        covariance = np.diag([noise.stride, noise.stride, noise.turn]) ** 2 + self.forgotten
        covariance[:, 2, 2] += noise.twist**2 * self.strides.contact
        return covariance

    def _fused(self, mean: Floats, covariance: Floats, measured: Floats) -> tuple[Floats, Floats]:
        """Steps and their information, from a prior and this much information in those measured."""
        information = np.linalg.inv(covariance) + measured
        pull = measured @ (self.measured - mean)[..., None]
        return mean + np.linalg.solve(information, pull)[..., 0], information
