"""What the agent runs into, apart from what it sees."""

from itertools import pairwise
from typing import NamedTuple, Protocol

import numba
import numpy as np

from worldclone.data.episode import Floats
from worldclone.survey.geometry.polygons import Rings
from worldclone.survey.geometry.se2 import Complex, Indices


class Obstacles(Protocol):
    def nearest(self, places: Complex) -> tuple[Floats, Complex]:
        """(n,) → for the nearest surface, and the nearest that faces another way, each (n, 2): the
        signed distance in steps, and the direction away from it."""


class PolygonObstacles(NamedTuple):
    """Edge i runs from corner i to corner `following[i]`, with open space on its left."""

    corners: Complex
    following: Indices

    @staticmethod
    def from_rings(rings: Rings) -> "PolygonObstacles":
        ends = np.cumsum([0, *map(len, rings)])
        following = [np.roll(np.arange(first, stop), -1) for first, stop in pairwise(ends)]
        return PolygonObstacles(
            np.concatenate(rings) @ np.array([1, 1j]), np.concatenate(following)
        )

    def nearest(self, places: Complex) -> tuple[Floats, Complex]:
        return _nearest(places, *self)[2:]

    def nearest_edges(self, places: Complex) -> tuple[Indices, Floats]:
        """The two edges of `nearest`, and the share of each one's length at which it is nearest."""
        return _nearest(places, *self)[:2]


def keep_out(places: Complex, obstacles: Obstacles, radius: float) -> Complex:
    """(n,) moved to where an agent can stand."""
    distances, normals = obstacles.nearest(places)
    return places + (normals * (radius - distances).clip(min=0)).sum(1)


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
