"""What the walls in the renderer do to an agent that runs into them.

A frame that faces a wall from close by shows next to nothing. But the agent then stands at its own
radius from that wall, and how it slides follows from its the motion prior.
"""

from typing import NamedTuple

import numba
import numpy as np
from scipy.special import expit

from worldclone.data.episode import Floats
from worldclone.models.scene.decoder import SceneDecoder
from worldclone.survey.geometry.se2 import SE2, Complex, Indices
from worldclone.survey.motion.prior import ProcessNoise
from worldclone.survey.optim.factors import UnaryFactors
from worldclone.survey.optim.robust import STUDENT_DOF
from worldclone.survey.photometric.wall_factors import WallFactors

LOOSE = 4.0
"""The variance of a motion residual across a wall: so large that the step says nothing that way."""
FIRM = 0.1
"""A step that aims this far into a wall surely met it."""
TURN_SHARE = 0.012
"""The spread of a free turn in radians, for each step of a free stride's."""
RADIUS_GAIN = 8.0
"""Walls and poses hold the radius in place, so a plain Newton step falls this much short."""

Corners = tuple[Complex, Indices]
"""Of the walls in use, in steps, and the one that follows each."""


class BodyParams(NamedTuple):
    radius: float = 0.5
    """In steps."""
    friction: float = 0.0
    """The share of its slide along a wall that friction takes."""
    yaw_coupling: float = 0.0
    """The turn that friction adds, in radians for each step of slide."""


def corners_of(scene: SceneDecoder) -> Corners:
    used = scene.walls.table().shape[1]
    corners = (scene.walls.placed() * scene.reach).detach().cpu().numpy() @ np.array([1, 1j])
    return corners[:used], scene.walls.following[:used].cpu().numpy()


def keep_out(places: Complex, walls: Corners, radius: float) -> Complex:
    """(n,) moved to where an agent can stand."""
    _, _, distances, normals = _nearest(places, *walls)
    return places + (normals * (radius - distances).clip(min=0)).sum(1)


class ContactFactors:
    """Of N steps, with the two walls nearest to where each ended. Arrays are (N, 2)."""

    def __init__(self, poses: SE2, residuals: Floats, walls: Corners, body: BodyParams) -> None:
        self.following, self.body = walls[1], body
        self.walls, self.shares, self.distances, self.normals = _nearest(poses.position, *walls)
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

    def wall_factors(self, sigma: float) -> WallFactors:
        """An agent that ran into a wall, or seems to be inside one, touches it."""
        gaps = self.body.radius - self.distances
        found = np.nonzero((self.depths > 0) | (gaps > 0))
        gaps, walls = gaps[found], self.walls[found]
        normals = SE2(self.normals[found], np.zeros(len(gaps))).to_array()
        weighted = (
            normals * ((STUDENT_DOF + 1) / (STUDENT_DOF * (2 * sigma) ** 2 + gaps**2))[:, None]
        )
        factors = weighted[..., None] * normals[:, None], weighted * gaps[:, None]
        ends = np.column_stack([walls, self.following[walls]])
        return WallFactors(found[0], ends, self.shares[found], *factors)

    def free_probability(self, sigma: float) -> Floats:
        """(N,) near 1 for a step that no wall can have touched."""
        return expit(-4 * (self.depths.max(1) / max(sigma, FIRM) + 1.5))

    def fit_friction(self, residuals: Floats, weights: Floats) -> tuple[float, float]:
        """The grip and the twist that other `residuals` (N, 3) of the same steps speak for."""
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


@numba.njit(cache=True, nogil=True)
def _nearest(
    places: Complex, corners: Complex, following: Indices
) -> tuple[Indices, Floats, Floats, Complex]:
    """The nearest wall, and the nearest that faces another way: its index, the share of its length
    at which it is nearest, the signed distance, and the direction away from it."""
    shape = len(places), 2
    walls, shares = np.zeros(shape, np.int64), np.zeros(shape)
    distances, normals = np.full(shape, 1e3), np.ones(shape, np.complex128)
    edges = corners[following] - corners
    lengths = np.abs(edges)
    tangents = edges / (lengths + 1e-12)
    for n, place in enumerate(places):
        for rank in range(2):
            best = np.inf
            for wall in range(len(corners)):
                local = (place - corners[wall]) * tangents[wall].conjugate()
                along = min(max(local.real, 0.0), lengths[wall])
                # At a jutting corner, the wall that the place is in front of wins the tie.
                square = (local.real - along) ** 2 + local.imag**2 + 1e-6 * (local.imag < 0)
                if square >= best or lengths[wall] < 1e-6:
                    continue
                away = (local - along) / np.sqrt(square + 1e-12) if local.imag > 0 else 1j
                normal, distance = away * tangents[wall], ((local - along) * np.conj(away)).real
                behind = distance < 0 < distances[n, 0]
                if rank and (behind or abs((normal * normals[n, 0].conjugate()).real) > 0.7):
                    continue
                best, walls[n, rank], shares[n, rank] = square, wall, along / lengths[wall]
                distances[n, rank], normals[n, rank] = distance, normal
    return walls, shares, distances, normals
