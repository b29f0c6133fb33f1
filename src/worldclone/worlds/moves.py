"""What the actions of a walker do."""

from __future__ import annotations

import math
from typing import NamedTuple

from worldclone.worlds.floor import Pose, wrap


class Move(NamedTuple):
    """A turn to the left, counted in turns, and then a displacement, counted in steps."""

    ahead: int
    aside: int  # to the left
    turn: int

    @property
    def travels(self) -> bool:
        """Whether the move changes the position, and so can be blocked."""
        return bool(self.ahead or self.aside)

    def apply(self, pose: Pose, step: float, turn: float) -> Pose:
        """Where the move leads if nothing blocks it; `turn` is in radians."""
        heading = wrap(pose.heading + self.turn * turn)
        cos, sin = math.cos(heading), math.sin(heading)
        return Pose(
            pose.x + step * (self.ahead * cos - self.aside * sin),
            pose.y + step * (self.ahead * sin + self.aside * cos),
            heading,
        )


MOVES = {
    "forward": Move(1, 0, 0),
    "left": Move(0, 0, 1),
    "right": Move(0, 0, -1),
    "noop": Move(0, 0, 0),
    "backward": Move(-1, 0, 0),
    "strafe-left": Move(0, 1, 0),
    "strafe-right": Move(0, -1, 0),
    "forward-left": Move(1, 0, 1),
    "forward-right": Move(1, 0, -1),
}
LOOKS = {"look-up": 1, "look-down": -1}
"""Moves that tilt the camera, and leave the pose as it is."""
DEFAULT_MOVES = ("forward", "left", "right")
