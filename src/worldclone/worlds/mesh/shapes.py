"""Boxes and round solids, from which generated scenes are built. Lengths are in metres."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from worldclone.data.episode import Floats
from worldclone.worlds.mesh.model import WHITE, Part, area_vectors

SIDES = 14  # of a round solid
BOX_FACES = np.array(
    [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
)

Span = tuple[float, float]


class Paint(NamedTuple):
    """A colour, and a texture that it tints."""

    colour: ArrayLike
    texture: NDArray[np.uint8] = WHITE
    tile: float = 1.0  # the side of one copy of the texture


def texture(values: Floats) -> NDArray[np.uint8]:
    """Tones (S, S) or colours (S, S, 3) from 0 to 1 -> an opaque texture (S, S, 4)."""
    opaque = np.full((*values.shape[:2], 4), 255, np.uint8)
    opaque[..., :3] = np.rint(255 * np.atleast_3d(values).clip(0, 1))
    return opaque


def sheets(corners: Floats, paint: Paint) -> Part:
    """Quadrilaterals (Q, 4, 3), each painted along the axis that it faces most."""
    facing = abs(area_vectors(corners[:, :3]) + area_vectors(corners[:, [0, 2, 3]])).argmax(1)
    across = np.array([[1, 2], [0, 2], [0, 1]])[facing]
    uv = np.take_along_axis(corners, across[:, None], 2).reshape(-1, 2) / paint.tile
    faces = 4 * np.arange(len(corners))[:, None, None] + np.array([[0, 1, 2], [0, 2, 3]])
    colours = np.ones((len(uv), 3)) * np.asarray(paint.colour)
    return Part(corners.reshape(-1, 3), faces.reshape(-1, 3), uv, colours, paint.texture)


def box(x: Span, y: Span, z: Span, paint: Paint, slope: float = 0.0) -> Part:
    """A box. With a slope, its top falls by so much from its last x to its first."""
    corners = np.array([*product(x, y, z)], float)
    corners[[1, 3], 2] -= slope
    return sheets(corners[BOX_FACES], paint)


def lathe(profile: Sequence[Span], paint: Paint, x: float = 0.0, y: float = 0.0) -> Part:
    """A profile of radii and heights, turned about an upright axis."""
    radii, heights = np.array(profile, float).T[..., None]
    ring = radii * np.exp(1j * np.linspace(0, math.tau, SIDES + 1))
    grid = np.dstack([x + ring.real, y + ring.imag, np.broadcast_to(heights, ring.shape)])
    corners = np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]], 2)
    return sheets(corners.reshape(-1, 4, 3), paint)


def rod(x: float, y: float, z: Span, radius: float, paint: Paint) -> Part:
    """An upright cylinder."""
    return lathe([(0, z[0]), (radius, z[0]), (radius, z[1]), (0, z[1])], paint, x, y)


def ball(x: float, y: float, z: float, radius: float, paint: Paint) -> Part:
    """A sphere about a centre."""
    angles = np.linspace(0, math.pi, SIDES // 2 + 1)
    return lathe([(radius * math.sin(a), z - radius * math.cos(a)) for a in angles], paint, x, y)


def placed(parts: Iterable[Part], origin: ArrayLike, heading: float) -> list[Part]:
    """Turned about the upright axis, and then moved to an origin (3,)."""
    cos, sin = math.cos(heading), math.sin(heading)
    turn = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    return [replace(part, points=part.points @ turn + np.asarray(origin)) for part in parts]
