"""Rigid motions of the plane. A position is a complex number, so a rotation is a product."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import Floats

Complex = NDArray[np.complex128]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


ROTATION_WEIGHT = 4.0
"""Where the two are added up, a radian counts as this many steps."""


class SE2(NamedTuple):
    """Rigid motions of the plane: poses, the segments' starts, or what each action does."""

    position: Complex
    heading: Floats
    """In radians, counter-clockwise."""

    def take(self, index: Indices | Mask | slice | tuple[Any, ...]) -> "SE2":
        return SE2(self.position[index], self.heading[index])

    def compose(self, motion: "SE2") -> "SE2":
        """Where a motion in the agent's own frame leads."""
        position = self.position + np.exp(1j * self.heading) * motion.position
        return SE2(position, self.heading + motion.heading)

    def delta_to(self, other: "SE2") -> Floats:
        """(..., 3): what must be added to x, y and heading."""
        return SE2(other.position - self.position, other.heading - self.heading).to_array()

    def retract(self, change: Floats) -> "SE2":
        """By (..., 3) added to x, y and heading."""
        return SE2.from_array(self.to_array() + change)

    def increments(self) -> "SE2":
        """Along the last axis, the motion into each pose. The first is meaningless."""
        before = SE2(np.roll(self.position, 1, -1), np.roll(self.heading, 1, -1))
        steps = before.inverse().compose(self)
        return SE2(steps.position, wrap(steps.heading))

    def rotations(self) -> Floats:
        """(..., 3, 3): from changes along the agent's axes to those along the map's."""
        cos, sin, zero = np.cos(self.heading), np.sin(self.heading), 0 * self.heading
        entries = cos, -sin, zero, sin, cos, zero, zero, zero, zero + 1
        return np.stack(entries, -1).reshape(*zero.shape, 3, 3)

    def inverse(self) -> "SE2":
        return SE2(-np.exp(-1j * self.heading) * self.position, -self.heading)

    @staticmethod
    def from_array(table: Floats) -> "SE2":
        """From (..., 3) as x, y, heading."""
        table = table.astype(np.float64)
        return SE2(table[..., 0] + 1j * table[..., 1], table[..., 2])

    @staticmethod
    def from_latents(latents: Floats) -> "SE2":
        """From (..., 4 or more) that begin with x, y, cos, sin."""
        x, y, cos, sin = np.moveaxis(latents[..., :4].astype(np.float64), -1, 0)
        return SE2(x + 1j * y, np.arctan2(sin, cos))

    def to_array(self) -> Floats:
        """(..., 3) as x, y and a heading within ±π."""
        return np.stack([self.position.real, self.position.imag, wrap(self.heading)], -1)

    def latents(self) -> Floats:
        """(..., 4) as x, y, cos, sin."""
        parts = self.position.real, self.position.imag, np.cos(self.heading), np.sin(self.heading)
        return np.stack(parts, -1).astype(np.float32)


def wrap(angles: Floats) -> Floats:
    return (angles + np.pi) % (2 * np.pi) - np.pi
