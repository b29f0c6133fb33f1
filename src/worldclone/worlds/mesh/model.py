"""A scene of textured triangles, as the renderer and the collisions take it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import Floats

WHITE = np.full((1, 1, 4), 255, np.uint8)
CLEAR = np.zeros((1, 1, 4), np.uint8)  # glass: unseen, but in the walker's way


class Finish(NamedTuple):
    """What a file's material says of a surface, besides its texture."""

    colour: tuple[float, ...] = (1.0, 1.0, 1.0)
    textured: bool = False
    cutoff: float = 0.0  # texels with less alpha are holes; above 1, all are
    lit: bool = True
    placement: Floats = np.eye(2, 3)  # an affine map of the texture coordinates


@dataclass(frozen=True, eq=False)
class Part:
    """Triangles that share a texture. A surface's colour is its texel times its vertex colour."""

    points: Floats  # (V, 3)
    faces: NDArray[np.integer]  # (F, 3)
    uv: Floats  # (V, 2), from the texture's lower left corner; it repeats
    colours: Floats  # (V, 3), from 0 to 1
    texture: NDArray[np.uint8]  # (H, W, 4), top row first; alpha under a half cuts a hole
    lit: bool = True  # a scan's colours hold its light already


class Model:
    """A scene, with one part for each texture. In a world it is in metres, and z is up."""

    def __init__(self, parts: Sequence[Part]) -> None:
        groups: dict[tuple[int, bool], list[Part]] = {}
        for part in parts:
            groups.setdefault((id(part.texture), part.lit), []).append(part)
        self.parts = [_joined(group) for group in groups.values()]

    def triangles(self) -> Floats:
        """All corners -> (F, 3, 3)."""
        return np.concatenate([part.points[part.faces] for part in self.parts])

    def transformed(self, matrix: Floats) -> Model:
        """The same scene with a matrix (3, 3) applied to every point."""
        return Model([replace(part, points=part.points @ matrix.T) for part in self.parts])


def _joined(parts: list[Part]) -> Part:
    firsts = np.cumsum([0, *(len(part.points) for part in parts[:-1])])
    return replace(
        parts[0],
        points=np.concatenate([part.points for part in parts]),
        faces=np.concatenate([p.faces + first for p, first in zip(parts, firsts, strict=True)]),
        uv=np.concatenate([part.uv for part in parts]),
        colours=np.concatenate([part.colours for part in parts]),
    )


def area_vectors(triangles: Floats) -> Floats:
    """Triangles (F, 3, 3) -> normals (F, 3) as long as their areas."""
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]) / 2
