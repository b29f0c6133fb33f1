"""Factors from contacts with obstacles.

A frame that faces a wall from close by shows next to nothing. But the agent then stands at its own
radius from that wall, and how it slides follows from its momentum.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from worldclone.data.episode import Floats
from worldclone.survey.geometry.obstacles import Obstacles
from worldclone.survey.geometry.occupancy import OccupancyGrid
from worldclone.survey.geometry.se2 import SE2, Mask
from worldclone.survey.motion.prior import ProcessNoise
from worldclone.survey.optim.factors import UnaryFactors
from worldclone.survey.optim.robust import STUDENT_DOF

LOOSE = 4.0
"""The variance of a motion residual across a wall: so large that the step says nothing that way."""
RADIUS_GAIN = 8.0
"""Walls and poses hold the radius in place, so a plain Newton step falls this much short."""
STRAYING = 0.5
"""In steps: how far a frame may well be from the ground that many others cover."""
FIRM = 0.1
"""A step that aims this far into a wall surely met it."""
TURN_SHARE = 0.012
"""The sigma of a free turn in radians, for each step of a free translation's."""


class BodyParams(NamedTuple):
    radius: float = 0.5
    """In steps."""
    friction: float = 0.0
    """The share of its slide along a wall that friction takes."""
    yaw_coupling: float = 0.0
    """The turn that friction adds, in radians for each step of slide."""


class ContactFactors:
    """Of N steps, with the two walls nearest to where each ended. Arrays are (N, 2)."""

    def __init__(
        self, poses: SE2, residuals: Floats, obstacles: Obstacles, body: BodyParams
    ) -> None:
        self.body = body
        self.distances, self.normals = obstacles.nearest(poses.position)
        missed = SE2.from_array(residuals).position
        free = poses.position - np.roll(poses.position, 1) - missed
        # As seen from each wall: away from it, and along it.
        self.free = free[:, None] * self.normals.conj()
        self.depths = body.radius - self.distances + (missed[:, None] * self.normals.conj()).real
        """How far into the wall the free step would have gone."""
        self.slides = self.free.imag * (self.depths / (-self.free.real).clip(min=0.02)).clip(0, 1)
        """The part of the free step along the wall that came after the contact."""
        self.firm = (self.depths[:, 0] > FIRM) & (self.distances[:, 0] > 0)

    def process_noise(self, sigma: float) -> ProcessNoise:
        """`sigma` is that of a free stride."""
        _, friction, yaw_coupling = self.body
        near = expit(4 * (self.depths / sigma + 1.5)) * (self.free.real < sigma)
        axes = np.hstack([self.normals, 1j * self.normals])
        axes = np.stack([axes.real, axes.imag, 0 * axes.real], 1)
        sizes = np.hstack([LOOSE * near**2, (max(friction, 0.1) / 2 * self.free.imag * near) ** 2])
        covariance = axes * sizes[:, None] @ axes.mT + np.diag([1, 1, TURN_SHARE**2]) * sigma**2
        covariance[:, 2, 2] += (yaw_coupling * near * (np.abs(self.free) + 0.1) / 2).max(1) ** 2
        mean = SE2(
            (-1j * friction * self.slides * self.normals).sum(1), yaw_coupling * self.slides.sum(1)
        )
        return ProcessNoise(covariance, mean.to_array())

    def touching(self, sigma: float) -> tuple[Mask, UnaryFactors]:
        """Which walls (N, 2) the agent ran into or seems to be inside, and a factor for each."""
        gaps = self.body.radius - self.distances
        found = (self.depths > 0) | (gaps > 0)
        gaps = gaps[found]
        normals = SE2(self.normals[found], np.zeros(len(gaps))).to_array()
        weights = (STUDENT_DOF + 1) / (STUDENT_DOF * (2 * sigma) ** 2 + gaps**2)
        weighted = normals * weights[:, None]
        return found, UnaryFactors(weighted[..., None] * normals[:, None], weighted * gaps[:, None])

    def free_probability(self, sigma: float) -> Floats:
        """(N,) near 1 for a step that no wall can have touched."""
        return expit(-4 * (self.depths.max(1) / max(sigma, FIRM) + 1.5))

    def fit_friction(self, residuals: Floats, weights: Floats) -> tuple[float, float]:
        """The friction and the yaw coupling that other `residuals` (N, 3) of the same steps speak
        for."""
        alone, seen = self.firm & (self.depths[:, 1] < -FIRM), SE2.from_array(residuals)
        along = (seen.position * self.normals[:, 0].conj()).imag
        slides, weights = self.slides[alone, 0], weights[alone]
        friction, yaw_coupling = (
            _slope(slides, part[alone], weights) for part in (-along, seen.heading)
        )
        return float(np.clip(friction, 0, 1)), yaw_coupling

    def fit_radius(self, pictures: UnaryFactors) -> float:
        """Where the pictures would have the agent stand when it presses against a wall."""
        normals = SE2(self.normals[self.firm, 0], np.zeros(self.firm.sum())).to_array()
        information = np.einsum("ni,nij,nj->", normals, pictures.information[self.firm], normals)
        descent = (normals * pictures.rhs[self.firm]).sum()
        usual = np.median(np.append(self.distances[self.firm, 0], self.body.radius))
        return max(
            FIRM,
            float(
                usual + np.clip(RADIUS_GAIN * descent / (information + 100), -FIRM / 2, FIRM / 2)
            ),
        )


def _slope(x: Floats, y: Floats, weights: Floats) -> float:
    """Of a line through the origin, by least absolute errors."""
    ratios, weights = np.append(x * y / (x**2 + 1e-9), 0), np.append(weights * np.abs(x), 1e-9)
    return float(np.quantile(ratios, 0.5, weights=weights, method="inverted_cdf"))


def staying_inside(poses: SE2, usable: Mask) -> UnaryFactors:
    """Frames that show nothing would follow their commands through a wall. These factors draw them
    back to where the agent often was."""
    back = OccupancyGrid(poses.position[usable]).outside(poses.position)
    ways = SE2(back / (np.abs(back) + 1e-9), np.zeros(len(back))).to_array() / STRAYING
    return UnaryFactors(ways[:, :, None] * ways[:, None], ways * np.abs(back)[:, None] / STRAYING)
