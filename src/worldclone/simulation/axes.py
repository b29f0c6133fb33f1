"""From a pose clone's latents, in steps on its own map, to the poses that its user sees."""

import cmath
from numbers import Real
from typing import Literal

import numpy as np
from pydantic import PositiveFloat

from worldclone.data.episode import Floats
from worldclone.data.errors import InputError
from worldclone.models.parts import Config
from worldclone.simulation.alignment import Points, Similarity, align, as_points


class Axes(Config):
    """One similarity for positions. Recordings differ in which way headings run, and from where."""

    unit: Literal["step", "metre", "recording"] = "step"
    scale: PositiveFloat = 1.0
    """Units in a step."""
    mirrored: bool = False
    rotation: float = 0.0
    shift: tuple[float, float] = (0.0, 0.0)
    turn_sign: Literal[1, -1] = 1
    zero_heading: float = 0.0

    @staticmethod
    def in_metres(step_length: float) -> "Axes":
        if not (isinstance(step_length, Real) and 0 < step_length < np.inf):
            raise InputError(
                "step_length", f"{step_length!r} is no length", "Give metres, above 0."
            )
        return Axes(unit="metre", scale=step_length)

    @staticmethod
    def fit(latents: Floats, poses: Floats) -> "Axes":
        """The axes in which most of the latents (N, 4) have these poses (N, 3)."""
        move = align(as_points(latents), as_points(poses), seed=0)
        gaps = abs(move(as_points(latents)) - as_points(poses))
        near = gaps <= np.median(gaps)
        facing, true = as_points(latents[near, 2:]), np.exp(1j * poses[near, 2])
        same, opposite = (true * facing.conj()).mean(), (true * facing).mean()
        return Axes(
            unit="recording",
            scale=abs(move.factor),
            mirrored=move.mirrored,
            rotation=cmath.phase(move.factor),
            shift=(move.shift.real, move.shift.imag),
            turn_sign=1 if abs(same) >= abs(opposite) else -1,
            zero_heading=cmath.phase(max(same, opposite, key=abs)),
        )

    def similarity(self) -> Similarity:
        factor = cmath.rect(self.scale, self.rotation)
        return Similarity(factor, complex(*self.shift), self.mirrored)

    def in_steps(self, points: Points) -> Points:
        """The inverse of `similarity`."""
        factor, shift, mirrored = self.similarity()
        points = (points - shift) / factor
        return points.conj() if mirrored else points

    def poses(self, latents: Floats) -> Floats:
        """(..., 4) → (..., 3)."""
        points = self.similarity()(as_points(latents))
        turned = self.turn_sign * np.angle(as_points(latents[..., 2:])) + self.zero_heading
        return np.stack([points.real, points.imag, np.angle(np.exp(1j * turned))], -1)

    def latents(self, poses: Floats) -> Floats:
        """(..., 3) → (..., 4)."""
        points = self.in_steps(as_points(poses))
        heading = self.turn_sign * (poses[..., 2] - self.zero_heading)
        return np.stack([points.real, points.imag, np.cos(heading), np.sin(heading)], -1)
