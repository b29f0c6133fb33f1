"""A generated flat of six furnished rooms, which needs no file. Lengths are in metres."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import shapely

from worldclone.worlds import textures
from worldclone.worlds.mesh.furniture import METAL, Furniture
from worldclone.worlds.mesh.ground import Ground
from worldclone.worlds.mesh.model import Model, Part
from worldclone.worlds.mesh.shapes import Paint, Span, box, lathe, placed, rod, texture
from worldclone.worlds.mesh.world import MeshWorld
from worldclone.worlds.settings import Settings

ROOM_SIDES = (4.2, 5.6)
ROOM_HEIGHT = 2.7
WALL = 0.06  # each room's half of a wall
DOOR_WIDTH, DOOR_HEIGHT = 1.2, 2.0
WINDOW_WIDTHS, WINDOW_HEIGHTS = (1.0, 2.0), (0.9, 2.15)
RISER, TREAD, STAIRS = 0.17, 0.28, 4
RAMP_LENGTH = 2.2
PASSAGE = 0.7  # stays free around a table
TRIALS = 30  # places that are tried for a piece
LAWN = -0.5  # its height
TREES = 14
TRIM = Paint((0.95, 0.95, 0.93))


class Furnished(MeshWorld):
    """`map_seed` fixes the rooms and all that is in them."""

    def __init__(self, settings: Settings, stairs: bool = False) -> None:
        flat = Flat(np.random.default_rng(settings.map_seed), stairs)
        ground = Ground(Model(flat.parts).triangles(), settings.name)
        super().__init__(settings, Model(flat.parts + flat.garden()), ground)


class Door(NamedTuple):
    """Its middle, and the height of the higher of the two floors that it joins."""

    place: complex
    sill: float
    ramp: bool = False


class Room(NamedTuple):
    x: Span
    y: Span
    floor: float


class Flat:
    """Three columns of two rooms, with a door between any two neighbours."""

    def __init__(self, rng: np.random.Generator, stairs: bool) -> None:
        self.rng, self.furniture = rng, Furniture(rng)
        self.parts: list[Part] = []
        self.taken: list[Any] = []  # outlines on the floor
        xs, ys = (np.cumsum([0, *rng.uniform(*ROOM_SIDES, count)]) for count in (3, 2))
        self.far = complex(xs[-1], ys[-1])
        floors = (0, 0, STAIRS * RISER * stairs)
        self.doors = [
            *(
                Door(complex(xs[i], self._within(*ys[j : j + 2])), floors[i], ramp=bool(j))
                for i, j in product((1, 2), (0, 1))
            ),
            *(Door(complex(self._within(*xs[i : i + 2]), ys[1]), floors[i]) for i in range(3)),
        ]
        if stairs:  # the middle column's own door keeps away from them
            self.doors[-2] = Door(complex(xs[1] + DOOR_WIDTH, ys[1]), 0)
        for i, j in product(range(3), range(2)):
            self._room(Room((xs[i], xs[i + 1]), (ys[j], ys[j + 1]), floors[i]))

    def _within(self, low: float, high: float) -> float:
        return self.rng.uniform(low + DOOR_WIDTH, high - DOOR_WIDTH)

    def _room(self, room: Room) -> None:
        rng, furniture = self.rng, self.furniture
        top = room.floor + ROOM_HEIGHT
        courses, stones = ((8, 1), (4, 4))[rng.integers(2)]  # boards or tiles
        laid = texture(textures.masonry(rng, (0.9, 0.9, 0.9), courses, stones))
        colour = furniture.wood().colour if stones == 1 else furniture.colour(0.15, 0.8)
        self.parts.append(box(room.x, room.y, (LAWN, room.floor), Paint(colour, laid, 1.8)))
        self.parts.append(box(room.x, room.y, (top, top + WALL), TRIM))
        x, y = float(np.mean(room.x)), float(np.mean(room.y))
        shade = Paint(furniture.colour())
        self.parts.append(lathe([(0.28, top - 0.55), (0.04, top - 0.33)], shade, x, y))
        self.parts.append(rod(x, y, (top - 0.35, top), 0.008, METAL))
        if rng.random() < 0.6:
            rug = (x - 1.1, x + 1.1), (y - 0.75, y + 0.75), (room.floor, room.floor + 0.01)
            self.parts.append(box(*rug, furniture.pattern(1.5)))

        corners = [complex(room.x[i], room.y[j]) for i, j in ((0, 0), (1, 0), (1, 1), (0, 1))]
        sides = [*zip(corners, corners[1:] + corners[:1], strict=True)]
        plain = Paint(furniture.colour(0.18, 0.92))
        bricks = Paint(furniture.colour(0.35), texture(textures.masonry(rng, (1, 1, 1), 12, 4)))
        for start, end in sides:
            self._wall(start, end, room.floor, bricks if rng.random() < 0.15 else plain)
        inside = shapely.box(room.x[0], room.y[0], room.x[1], room.y[1]).buffer(-WALL)
        self._set_down(furniture.table(), inside, room.floor, PASSAGE, lambda: self._midst(room))
        tall = [furniture.shelves, furniture.cabinet, furniture.sofa, furniture.shelves]
        for make in [*tall[rng.integers(2) :], furniture.lamp, furniture.plant]:
            self._set_down(make(), inside, room.floor, 0, lambda: self._beside(sides))
        for _ in range(2):
            self._set_down(furniture.picture(), inside, room.floor, 0, lambda: self._beside(sides))

    def _wall(self, start: complex, end: complex, floor: float, paint: Paint) -> None:
        """A room's side, with a door, a window or neither. The room lies to its left."""
        length, way = abs(end - start), (end - start) / abs(end - start)
        along = [(door, (door.place - start) / way) for door in self.doors]
        doors = [(door, at.real) for door, at in along if abs(at.imag) < WALL < at.real < length]
        extras: list[Part] = []
        if doors:
            door, middle = doors[0]
            half, rise = DOOR_WIDTH / 2, door.sill - floor
            heights, depth = (rise, rise + DOOR_HEIGHT), 1.0
            if rise:
                extras = self._stairs(rise, door.ramp)
                depth += RAMP_LENGTH if door.ramp else STAIRS * TREAD
                extras = placed(extras, (middle, WALL, 0), -math.pi / 2)
        else:
            middle, half = self._within(0, length), self.rng.uniform(*WINDOW_WIDTHS) / 2
            heights, depth = WINDOW_HEIGHTS, 0.3
            extras = placed(_window(half), (middle, 0, 0), 0)
        left, right, thick = middle - half, middle + half, (0, WALL)
        parts = [box(x, thick, (0, ROOM_HEIGHT), paint) for x in ((0, left), (right, length))]
        for z in ((0, heights[0]), (heights[1], ROOM_HEIGHT)):
            parts += [box((left, right), thick, z, paint)] * bool(z[1] > z[0])
        parts += [
            box(x, (WALL, WALL + 0.012), (0, 0.09), TRIM) for x in ((0, left), (right, length))
        ]
        self.parts += placed(parts + extras, (start.real, start.imag, floor), np.angle(way))
        outline = start + way * np.array([left, right, right + depth * 1j, left + depth * 1j])
        self.taken.append(shapely.Polygon(np.column_stack([outline.real, outline.imag])))

    def _stairs(self, rise: float, ramp: bool) -> list[Part]:
        """They climb along x, and arrive at 0."""
        wood, y = self.furniture.wood(), (-DOOR_WIDTH / 2, DOOR_WIDTH / 2)
        if ramp:
            return [box((-RAMP_LENGTH, 0), y, (0, rise), wood, slope=rise)]
        return [
            box((-TREAD * (k + 1), -TREAD * k), y, (0, rise - k * RISER), wood)
            for k in range(STAIRS)
        ]

    def _beside(self, sides: list[tuple[complex, complex]]) -> tuple[complex, float]:
        start, end = sides[self.rng.integers(len(sides))]
        way = (end - start) / abs(end - start)
        return start + self.rng.random() * (end - start) + 1.1j * WALL * way, float(np.angle(way))

    def _midst(self, room: Room) -> tuple[complex, float]:
        place = complex(self.rng.uniform(*room.x), self.rng.uniform(*room.y))
        return place, self.rng.uniform(0, math.tau)

    def _set_down(
        self,
        piece: list[Part],
        inside: Any,
        floor: float,
        margin: float,
        draw: Callable[[], tuple[complex, float]],
    ) -> None:
        """At the first drawn place and heading where it is in nothing's way, if there is one."""
        points = np.concatenate([part.points[:, :2] for part in piece])
        hull = shapely.get_coordinates(shapely.multipoints(points).convex_hull) @ [1, 1j]
        for _ in range(TRIALS * (10 if margin else 1)):
            place, heading = draw()
            turned = place + hull * np.exp(1j * heading)
            outline = shapely.Polygon(np.column_stack([turned.real, turned.imag]))
            around = outline.buffer(margin)
            if inside.contains(around) and not shapely.intersects(outline, self.taken).any():
                self.parts += placed(piece, (place.real, place.imag, floor), heading)
                self.taken.append(around)
                return

    def garden(self) -> list[Part]:
        """What the windows show. The walker cannot get there."""
        far, grass = self.far, self.furniture.leaves(4)
        parts = [box((-8, far.real + 8), (-8, far.imag + 8), (LAWN - 1, LAWN), grass)]
        for angle in np.linspace(0, math.tau, TREES, endpoint=False):
            reach = abs(far) / 2 + self.rng.uniform(2, 3.5)
            place = far / 2 + reach * np.exp(1j * angle)
            parts += placed(self.furniture.tree(), (place.real, place.imag, LAWN), 0)
        return parts


def _window(half: float) -> list[Part]:
    low, high = WINDOW_HEIGHTS
    bars = [box((x - 0.025, x + 0.025), (0.01, 0.08), (low, high), TRIM) for x in (-half, 0, half)]
    rails = [box((-half, half), (0.02, 0.07), (z - 0.02, z + 0.02), TRIM) for z in (1.75, high)]
    return [*bars, *rails, box((-half - 0.05, half + 0.05), (0, 0.14), (low, low + 0.03), TRIM)]
