"""The world of `mesh:FILE`: a scene is read, stood upright, and brought to metres."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from worldclone.data.episode import Floats
from worldclone.data.errors import InputError
from worldclone.data.files import user_path
from worldclone.progress import say
from worldclone.worlds.mesh.ground import Ground
from worldclone.worlds.mesh.model import Model, area_vectors
from worldclone.worlds.mesh.reading import read_model
from worldclone.worlds.mesh.world import MeshWorld
from worldclone.worlds.settings import Settings

UNITS = (0.001, 0.01, 0.0254)  # metres in a millimetre, a centimetre and an inch
HEIGHTS = (2.0, 60.0)  # metres, that a room or a building may have
SQUARE = math.radians(10)  # a surface counts as facing along an axis within this
ON_ZERO = 0.05  # of its extent along an axis; a scene that starts this near to 0 rests on it


class MeshFile(MeshWorld):
    """A glTF, OBJ or PLY file's scene."""

    def __init__(
        self, _: Settings, settled: Settings, mesh: Model, ground: Ground, digest: str
    ) -> None:
        super().__init__(settled, mesh, ground)
        self._digest = digest

    @staticmethod
    def prepare(settings: Settings) -> dict[str, Any]:
        """Read the file and find its ground. Says what it guessed, unless that is glTF's rule."""
        if not settings.argument:
            raise InputError(settings.name, "it names no file", "Write mesh:FILE.")
        path = user_path(settings.argument).absolute()
        mesh, digest = read_model(path)
        triangles = mesh.triangles()
        up = settings.up or guess_up(triangles)
        height = float(np.ptp(triangles[..., "xyz".index(up[-1])]))
        scale = float(settings.scale or guess_scale(height))
        if (up, scale) != (settings.up or "y", settings.scale or 1):
            say(
                f"Taking {up} as up and a unit as {scale:g} m, so the scene is "
                f"{height * scale:.1f} m high. Choose others with --up and --scale."
            )
        mesh = mesh.transformed(scale * upright(up))
        return {
            "settled": replace(settings, name=f"mesh:{path}", up=up, scale=scale),
            "mesh": mesh,
            "ground": Ground(mesh.triangles(), str(path)),
            "digest": digest,
        }

    def describe(self) -> dict[str, Any]:
        """Also a digest that changes with the file, and with those that it names."""
        return super().describe() | {"digest": self._digest}


def upright(up: str) -> Floats:
    """The rotation (3, 3) that turns an axis into z. It keeps x, unless that is the axis."""
    top = np.eye(3)["xyz".index(up[-1])] * (-1 if up.startswith("-") else 1)
    east = np.eye(3)[int(up.endswith("x"))]
    return np.array([east, np.cross(top, east), top])


def guess_up(triangles: Floats) -> str:
    """Of y and z: along it a place is short, faces with much area, and tends to rest on zero."""
    normals = area_vectors(triangles)
    areas = np.linalg.norm(normals, axis=1)
    lows, extents = triangles.min((0, 1)), np.ptp(triangles, axis=(0, 1))

    def evidence(axis: int) -> float:
        facing = areas[abs(normals[:, axis]) > math.cos(SQUARE) * areas].sum()
        rests = abs(lows[axis]) <= ON_ZERO * extents[axis]
        return float(facing * extents[3 - axis] * (4 if rests else 1))

    return "z" if evidence(2) > evidence(1) else "y"


def guess_scale(height: float) -> float:
    """Metres, unless the scene would be too high: then the first unit in which it is not."""
    low, high = HEIGHTS
    fitting = (unit for unit in UNITS if height > high and low <= height * unit <= high)
    return next(fitting, 1.0)
