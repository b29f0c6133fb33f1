"""A walker in a scene of triangles."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import Floats, Frames
from worldclone.data.errors import InputError
from worldclone.data.files import user_path
from worldclone.worlds.mesh.ground import Ground
from worldclone.worlds.mesh.model import Model
from worldclone.worlds.mesh.reading import read_model
from worldclone.worlds.mesh.renderer import Renderer, perspective
from worldclone.worlds.settings import Settings
from worldclone.worlds.world import PlanarWorld

EYE_HEIGHT = 1.2  # metres above the ground
FIELD_OF_VIEW = 75.0  # degrees, from top to bottom
LONGEST_STEP = 1.0  # metres


class MeshWorld(PlanarWorld):
    """The world of `mesh:FILE`. Poses are in metres."""

    default_step = 0.25
    default_turn = 15.0

    def __init__(
        self, settings: Settings, model: Model, ground: Ground, name: str, digest: str
    ) -> None:
        super().__init__(replace(settings, name=name), ground, LONGEST_STEP)
        self.mesh, self.ground, self._digest = model, ground, digest
        self._renderer = Renderer(model, name)

    @staticmethod
    def prepare(settings: Settings) -> dict[str, Any]:
        """Read the file and find its ground."""
        if not settings.argument:
            raise InputError(settings.name, "it names no file", "Write mesh:FILE.")
        path = user_path(settings.argument).absolute()
        model = read_model(path).transformed(np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]))
        ground = Ground(model.triangles(), str(path))
        digest = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        return {"model": model, "ground": ground, "name": f"mesh:{path}", "digest": digest}

    def eyes(self, poses: Floats) -> Floats:
        """Poses (N, 3) -> where the camera is (N, 3)."""
        places = np.asarray(poses, float)[:, :2]
        return np.column_stack([places, self.ground.heights(places) + EYE_HEIGHT])

    def _cameras(self, poses: Floats) -> list[Floats]:
        size = self.settings.size
        return [perspective(size, FIELD_OF_VIEW, float(pose[2]), 0.0) for pose in poses]

    def render(self, poses: NDArray[np.float32]) -> Frames:
        """Poses (N, 3) -> frames (N, H, W, 3)."""
        return self._renderer.colour(self.settings.size, self.eyes(poses), self._cameras(poses))

    def depth(self, poses: NDArray[np.float32]) -> NDArray[np.float32]:
        """Poses (N, 3) -> metres (N, H, W) along the camera's axis; the sky is at infinity."""
        return self._renderer.depth(self.settings.size, self.eyes(poses), self._cameras(poses))

    def describe(self) -> dict[str, Any]:
        """Also a digest that changes with the scene."""
        return super().describe() | {"digest": self._digest}

    def close(self) -> None:
        """Free the OpenGL context."""
        self._renderer.close()
