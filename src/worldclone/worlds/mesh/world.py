"""A walker in a scene of triangles."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike, NDArray

from worldclone.data.episode import Floats, Frames
from worldclone.data.errors import InputError
from worldclone.data.frames import Size, resize
from worldclone.worlds import views
from worldclone.worlds.driving import DRIVERS, Drive
from worldclone.worlds.floor import Pose
from worldclone.worlds.mesh.ground import Ground
from worldclone.worlds.mesh.model import Model
from worldclone.worlds.mesh.renderer import Renderer, perspective
from worldclone.worlds.settings import Settings
from worldclone.worlds.world import PlanarWorld

EYE_HEIGHT = 1.2  # metres above the ground
FIELD_OF_VIEW = 75.0  # degrees, from top to bottom
MAX_PITCH = 45.0  # degrees, up or down
LONGEST_STEP = 1.0  # metres
DEFAULT_INERTIA = 0.6
CUT_HEIGHT = 2.1  # metres above the ground; pictures of the whole scene leave out what is higher
SECTION_GREY = 70


class MeshWorld(PlanarWorld):
    """Poses are in metres, and z is up. The ground fixes the camera's height."""

    default_step = 0.25
    default_turn = 15.0

    def __init__(self, settings: Settings, mesh: Model, ground: Ground) -> None:
        inertia = DEFAULT_INERTIA if settings.inertia is None else float(settings.inertia)
        delay = int(settings.delay or 0)
        if settings.physics:
            settings = replace(settings, inertia=inertia, delay=delay)
        super().__init__(settings, ground, LONGEST_STEP)
        if not settings.moves:
            self.vector_space = Box(-1, 1, (2,))
        self.ground = ground
        self._drive = Drive(ground, self.step_length, self.turn_angle, inertia, delay)
        self._look_degrees = min(self.turn_degrees, MAX_PITCH)
        self._cut = max(ground.level + CUT_HEIGHT, ground.highest + EYE_HEIGHT)
        self._tilt = 0  # looks above level
        self._renderer = Renderer(mesh, settings.name)

    def place(self, pose: Pose) -> None:
        """Put the walker down, at rest and looking level."""
        super().place(pose)
        self._tilt = 0
        self._drive.stop()

    def advance(self, action: Any) -> None:
        """Take a fixed step or drive, and look up or down unless that would pass the limit."""
        if self.vector_space is not None:
            self.pose = self._drive.advance(self.pose, (action[0], 0.0, action[1]))
            return
        if abs(tilt := self._tilt + self.looks[action]) * self._look_degrees <= MAX_PITCH:
            self._tilt = tilt
        if self.settings.physics:
            self.pose = self._drive.advance(self.pose, self.moves[action])
        else:
            super().advance(action)

    def choices(self, policy: str, rng: np.random.Generator) -> Iterator[Any]:
        """A built-in policy's actions, for ever."""
        if self.vector_space is None:
            return super().choices(policy, rng)
        return DRIVERS[policy](self, rng)

    def full_pose(self) -> tuple[float, ...]:
        """x, y, heading, and the camera's height and pitch."""
        height = self.eyes(np.array([self.pose], np.float32))[0, 2]
        return *self.pose, float(height), math.radians(self._tilt * self._look_degrees)

    def eyes(self, poses: ArrayLike) -> Floats:
        """Poses (N, 3) or full poses (N, 5) -> where the camera is (N, 3)."""
        table = np.asarray(poses, float)
        if table.shape[1:] not in ((3,), (5,)) or not np.isfinite(table).all():
            raise InputError(
                "poses",
                f"they are not rows of 3 or 5 finite numbers, but of shape {table.shape}",
                "Give x, y and the heading, and perhaps the height and the pitch.",
            )
        places = table[:, :2]
        heights = table[:, 3] if table.shape[1] > 3 else self.ground.heights(places) + EYE_HEIGHT
        return np.column_stack([places, heights])

    def _views(self, poses: ArrayLike) -> tuple[Size, Floats, list[Floats]]:
        size, eyes, rows = self.settings.size, self.eyes(poses), np.asarray(poses).tolist()
        return size, eyes, [perspective(size, FIELD_OF_VIEW, *row[2::2]) for row in rows]

    def render(self, poses: ArrayLike) -> Frames:
        """Poses (N, 3) or full poses (N, 5) -> frames (N, H, W, 3)."""
        return self._renderer.colour(*self._views(poses))

    def depth(self, poses: ArrayLike) -> NDArray[np.float32]:
        """As `render` -> metres (N, H, W) along the camera's axis. The sky is at infinity."""
        return self._renderer.depth(*self._views(poses))

    def _high_view(self, size: int) -> Frames:
        west, east, south, north = self.floor.extent
        corners = [*product((west, east), (south, north), (self.ground.level, self._cut))]
        camera = perspective((size, size), views.FIELD_OF_VIEW, views.HEADING, -views.PITCH, near=1)
        return self._renderer.cutaway(
            (size, size), views.viewpoint(np.array(corners)), camera, self._cut
        )

    def _top_view(self, size: Size) -> Frames:
        west, east, south, north = self.floor.extent
        camera = np.diag([2 / (east - west), -2 / (north - south), -1 / (east - west), 1])
        eye = np.array([(west + east) / 2, (south + north) / 2, self._cut])
        picture = self._renderer.cutaway(size, eye, camera, self._cut)
        walls = self.ground.section(EYE_HEIGHT)[::-1, :, None]  # which are seen edge-on
        cover = resize(np.repeat(walls * np.uint8(255), 3, 2), size) / 255
        return np.rint(picture * (1 - cover) + SECTION_GREY * cover).astype(np.uint8)

    def close(self) -> None:
        """Free the OpenGL context."""
        self._renderer.close()
