"""Generated furniture. A piece stands on z = 0, about x = 0, and with its back to y = 0."""

from __future__ import annotations

import colorsys
import math
from dataclasses import replace
from itertools import product

import numpy as np

from worldclone.data.episode import Floats
from worldclone.worlds import textures
from worldclone.worlds.mesh.model import Part
from worldclone.worlds.mesh.shapes import Paint, ball, box, lathe, placed, rod, sheets, texture

METAL = Paint((0.16, 0.16, 0.18))


class Furniture:
    """Draws paints and pieces from one random generator."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        rings = np.sin(np.linspace(0, 9 * math.tau, textures.SIDE)[:, None] + self._grain(12))
        self._wood = texture(0.88 + 0.06 * rings + 0.02 * self._grain(1))
        self._weave = texture(0.88 + 0.035 * self._grain(0.8) + 0.025 * self._grain(5))
        self._mottle = texture(0.75 + 0.2 * np.tanh(2 * self._grain(2.5)))

    def _grain(self, scale: float) -> Floats:
        return textures.grain(self.rng, scale)

    def colour(
        self, saturation: float = 0.6, value: float = 0.75, hues: tuple[float, float] = (0, 1)
    ) -> tuple[float, float, float]:
        """One near a saturation and a value."""
        near = (np.array([saturation, value]) * self.rng.uniform(0.75, 1.2, 2)).clip(0, 1)
        return colorsys.hsv_to_rgb(self.rng.uniform(*hues), *near)

    def wood(self) -> Paint:
        return Paint(self.colour(0.5, 0.7, (0.05, 0.11)), self._wood, 0.8)

    def cloth(self) -> Paint:
        return Paint(self.colour(0.45, 0.7), self._weave, 0.6)

    def leaves(self, tile: float = 0.5) -> Paint:
        return Paint(self.colour(0.65, 0.6, (0.22, 0.38)), self._mottle, tile)

    def pattern(self, tile: float) -> Paint:
        """Patches of a few colours, unlike any other."""
        fields = np.dstack([self._grain(self.rng.uniform(7, 16)) for _ in range(4)])
        colours = np.array([self.colour(0.55, value) for value in (0.35, 0.6, 0.8, 0.95)])
        return Paint((1, 1, 1), texture(colours[fields.argmax(2)]), tile)

    def ornament(self, x: float, y: float, z: float) -> list[Part]:
        """A vase or a ball, at most 0.2 wide and 0.3 high."""
        paint, radius = Paint(self.colour()), self.rng.uniform(0.06, 0.1)
        if self.rng.random() < 0.4:
            return [ball(x, y, z + radius, radius, paint)]
        heights = z + np.linspace(0, self.rng.uniform(0.18, 0.3), 5)
        radii = radius * np.array([0.6, 1, 0.85, 0.35, 0.5])
        return [lathe([*zip(radii, heights, strict=True)], paint, x, y)]

    def shelves(self) -> list[Part]:
        rng, wood = self.rng, self.wood()
        half, boards = rng.uniform(0.4, 0.8), 0.1 + 0.38 * np.arange(rng.integers(4, 7))
        parts = [
            box((x - 0.015, x + 0.015), (0, 0.33), (0, boards[-1] + 0.03), wood)
            for x in (-half, half)
        ]
        parts += [box((-half, half), (0.01, 0.32), (z, z + 0.025), wood) for z in boards]
        for z in boards[:-1] + 0.025:
            x = 0.02 - half
            while x < half - 0.24:
                width, kind = rng.uniform(0.03, 0.08), rng.random()
                if kind < 0.8:
                    depth, top = rng.uniform(0.18, 0.28), z + rng.uniform(0.18, 0.32)
                    parts.append(box((x, x + width), (0.03, depth), (z, top), Paint(self.colour())))
                elif kind < 0.9:
                    parts += self.ornament(x + 0.1, 0.17, z)
                x += width + 0.003 if kind < 0.8 else 0.22
        return parts

    def cabinet(self) -> list[Part]:
        rng, paint = self.rng, Paint(self.colour(0.2, 0.85))
        doors, top = rng.integers(2, 4), rng.choice([0.85, 1.9])
        half = 0.225 * doors
        parts = [box((-half, half), (0, 0.45), (0, top), self.wood())]
        for x in 0.45 * np.arange(doors) - half:
            parts.append(box((x + 0.02, x + 0.43), (0.45, 0.47), (0.08, top - 0.03), paint))
            parts.append(rod(x + 0.37, 0.485, (0.6 * top - 0.08, 0.6 * top + 0.08), 0.01, METAL))
        return parts + self.ornament(rng.uniform(-0.3, 0.3), 0.2, top)

    def sofa(self) -> list[Part]:
        cloth, half = self.cloth(), self.rng.choice([0.45, 0.8, 1.05])
        parts = [
            box((-half, half), (0.2, 0.85), (0.12, 0.45), cloth),
            box((-half, half), (0, 0.2), (0.12, 0.9), cloth),
            ball(half - 0.2, 0.38, 0.6, 0.17, self.cloth()),
        ]
        for side in (-1, 1):
            parts.append(box((side * half, side * (half + 0.14)), (0, 0.85), (0.12, 0.64), cloth))
            parts += [rod(side * half, y, (0, 0.12), 0.025, METAL) for y in (0.08, 0.77)]
        return parts

    def lamp(self) -> list[Part]:
        top, shade = self.rng.uniform(1.4, 1.8), Paint(self.colour(0.3, 0.95))
        return [
            rod(0, 0.25, (0, 0.03), 0.16, METAL),
            rod(0, 0.25, (0, top), 0.012, METAL),
            lathe([(0.24, top - 0.25), (0.12, top + 0.05), (0, top + 0.05)], shade, 0, 0.25),
        ]

    def plant(self) -> list[Part]:
        rng, leaves = self.rng, self.leaves()
        pot = lathe([(0.13, 0), (0.2, 0.35), (0, 0.33)], Paint(self.colour()), 0, 0.35)
        crowns = rng.uniform((-0.13, 0.22, 0.8, 0.12), (0.13, 0.48, 1.35, 0.22), (5, 4))
        stem = rod(0, 0.35, (0.3, 1.1), 0.015, self.wood())
        return [pot, stem, *(ball(x, y, z, radius, leaves) for x, y, z, radius in crowns)]

    def table(self) -> list[Part]:
        """Square or round, on thin legs, with chairs."""
        rng, wood, cloth = self.rng, self.wood(), self.cloth()
        if rng.random() < 0.4:
            half = 0.35
            parts = [rod(0, 0, (0.72, 0.75), 0.52, wood)]
        else:
            half = rng.uniform(0.45, 0.75)
            parts = [box((-half - 0.05, half + 0.05), (-0.4, 0.4), (0.72, 0.75), wood)]
        parts += [
            rod(x, y, (0, 0.72), 0.018, METAL) for x, y in product((-half, half), (-0.33, 0.33))
        ]
        for side in (-1, 1)[: rng.integers(1, 3)]:
            heading = (side + 1) * math.pi / 2 + rng.uniform(-0.3, 0.3)
            parts += placed(_chair(cloth), (rng.uniform(-0.15, 0.15), side * 0.75, 0), heading)
        return placed(parts + self.ornament(rng.uniform(-0.2, 0.2), 0, 0.75), (0, 0.85, 0), 0)

    def picture(self) -> list[Part]:
        half, low = self.rng.uniform(0.25, 0.55), self.rng.uniform(1.0, 1.3)
        high = low + self.rng.uniform(0.5, 0.8)
        frame = box((-half - 0.04, half + 0.04), (0, 0.025), (low - 0.04, high + 0.04), self.wood())
        corners = [(-half, 0.03, low), (half, 0.03, low), (half, 0.03, high), (-half, 0.03, high)]
        canvas = sheets(np.array([corners]), self.pattern(1))
        return [frame, replace(canvas, uv=np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]]))]

    def tree(self) -> list[Part]:
        height, radius = self.rng.uniform((2, 0.9), (3.5, 1.7))
        return [
            rod(0, 0, (0, height), 0.12, self.wood()),
            ball(0, 0, height, radius, self.leaves(2)),
        ]


def _chair(cloth: Paint) -> list[Part]:
    legs = product((-0.18, 0.18), ((0.02, 0.88), (0.38, 0.44)))
    return [
        box((-0.21, 0.21), (0, 0.42), (0.44, 0.48), cloth),
        box((-0.21, 0.21), (0, 0.04), (0.68, 0.9), cloth),
        *(rod(x, y, (0, top), 0.012, METAL) for x, (y, top) in legs),
    ]
