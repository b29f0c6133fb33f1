"""A walker among named blocks: where it can stand, how high its eye is, and what it sees."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from worldclone.data.episode import Floats, Frames
from worldclone.data.errors import InputError
from worldclone.worlds.blocks import Camera, Scene, column_heights
from worldclone.worlds.floor import Floor
from worldclone.worlds.minecraft.materials import Body, material_of
from worldclone.worlds.settings import Settings
from worldclone.worlds.world import PlanarWorld

# The walker and the camera of the paper's MC-DET.
RADIUS = 0.1  # blocks
EYE_HEIGHT = 1.62  # blocks
FIELD_OF_VIEW = 70.0  # degrees

HORIZON, ZENITH = (0.74, 0.84, 1.0), (0.47, 0.65, 1.0)
SHADE = 0.72  # of the light, on ground that has no open sky
DEPTH = 8  # blocks that are kept below the lowest ground
FENCE, BEDROCK = "oak_fence", "bedrock"
NO_GROUND = 0  # as a height; real ground has a block below it

Mask = NDArray[np.bool_]
Heights = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Land:
    """`grid[y, x, z]` indexes `names`, whose first is air. North is +y and up is +z.

    The outer `margin` columns on every side are scenery; the walker keeps to the field inside.
    """

    grid: NDArray[np.uint16]
    names: list[str]
    margin: int


class Landscape(PlanarWorld):
    """Fences a land's field in. Poses are in blocks from the field's south-west corner."""

    default_step = 0.3
    default_turn = 15.0

    def __init__(self, settings: Settings, land: Land) -> None:
        names = [*land.names, FENCE, BEDROCK]
        bodies = np.array([material_of(name).body for name in names], np.uint8)
        grid = np.pad(land.grid, [(0, 0), (0, 0), (0, 2)])  # room to stand on the highest block
        self._corner = land.margin - 1  # of the plan, which is the field and the fence's ring
        plan = grid[tuple(slice(self._corner, side - self._corner) for side in grid.shape[:2])]

        ground = find_ground(bodies[plan])
        ring = np.pad(np.zeros(np.subtract(ground.shape, 2), bool), 1, constant_values=True)
        beside = np.pad(ground[1:-1, 1:-1], 1, "edge")  # so that the fence also borders the void
        levels = np.where(ground == NO_GROUND, beside, ground)
        j, i = np.nonzero(ring & (levels != NO_GROUND))
        posts = j, i, levels[j, i]
        plan[posts] = np.where(bodies[plan[posts]] < Body.GROUND, names.index(FENCE), plan[posts])
        walkable = safe_cells(np.where(ring, NO_GROUND, ground))
        if not walkable.any():
            raise InputError(
                settings.name, "the box holds no ground to walk on", "Choose a box on dry land."
            )
        super().__init__(settings, Floor(~walkable, (-1.0, -1.0), 1.0, RADIUS), longest_step=1.0)

        base = max(ground[walkable].min() - DEPTH, 0)
        overhead = (bodies[plan] >= Body.GROUND) & (np.arange(plan.shape[2]) >= ground[..., None])
        self._ceiling = np.where(overhead.any(2), overhead.argmax(2), np.inf) - base
        self._ground = (ground - base) * walkable
        pits = (grid[..., base] == 0) & grid[..., :base].any(2)
        grid[pits, base] = names.index(BEDROCK)  # or the sky would show through them
        self.scene = _furnish(grid[..., base:], names)
        self.camera = Camera(settings.size, FIELD_OF_VIEW)

    def eye_heights(self, places: Floats) -> Floats:
        """Places (N, 2) -> (N,). The ground ramps between the middles of blocks, without jumps."""
        cells = places[:, ::-1].T.astype(float) + 1
        height, weight = (
            ndimage.map_coordinates(values, cells - 0.5, float, order=1, mode="nearest")
            for values in (self._ground, self._ground != NO_GROUND)
        )
        ceiling = ndimage.map_coordinates(self._ceiling, np.floor(cells), order=0, mode="nearest")
        return np.minimum(height / np.maximum(weight, 1e-9) + EYE_HEIGHT, ceiling - RADIUS)

    def render(self, poses: NDArray[np.float32]) -> Frames:
        """Poses (N, 3) -> frames (N, H, W, 3)."""
        places = poses[:, :2].astype(float)
        eyes = np.column_stack([places + self._corner + 1, self.eye_heights(places), poses[:, 2]])
        return self.scene.render(self.camera, eyes)

    def model(self) -> Scene:
        """The field and its fence, without the scenery."""
        rows, columns = self.floor.walls.shape
        inside = self.scene.grid[self._corner :, self._corner :][:rows, :columns]
        return self.scene.with_grid(inside)


def find_ground(bodies: NDArray[np.uint8]) -> Heights:
    """Bodies (Y, X, Z) -> (Y, X): the level of the walker's feet in each column, or NO_GROUND.

    Places that steps of at most one block join form a region. The region with the most places
    under the open sky wins, which leads under trees and into houses, but not onto roofs.
    """
    free = bodies < Body.GROUND
    stands = np.zeros_like(free)
    stands[..., 1:-1] = (bodies[..., :-2] == Body.GROUND) & free[..., 1:-1] & free[..., 2:]
    one_step = np.dstack([ndimage.generate_binary_structure(2, 1)] * 3)
    regions = ndimage.label(stands, one_step)[0]
    outdoors = np.arange(bodies.shape[2]) >= column_heights(bodies == Body.GROUND)[..., None]
    best = np.bincount(regions[stands & outdoors], minlength=1).argmax()
    return np.maximum(column_heights(stands & (regions == best)) - 1, NO_GROUND)


def safe_cells(ground: Heights) -> Mask:
    """The largest connected part of the ground (Y, X) that keeps off the brinks of drops."""
    sides = ndimage.generate_binary_structure(2, 1)
    exists = ground != NO_GROUND
    lowest_near = ndimage.minimum_filter(np.where(exists, ground, ground.max()), footprint=sides)
    safe = exists & (ground - lowest_near <= 1)
    parts = ndimage.label(safe)[0]
    return safe & (parts == np.bincount(parts[safe], minlength=1).argmax())


def _furnish(grid: NDArray[np.uint16], names: list[str]) -> Scene:
    """Give each material one block, and a second with a darker top for ground under cover."""
    materials = [material_of(name) for name in names]
    drawn = list(dict.fromkeys(each for each in materials if each.body != Body.EMPTY))
    numbers = {material: number for number, material in enumerate(drawn, 1)}
    blocks = [material.block() for material in drawn]
    shaded = [replace(block, top=block.top * [SHADE, SHADE, SHADE, 1]) for block in blocks]

    bodies = np.array([material.body for material in materials], np.uint8)[grid]
    cover = column_heights(bodies >= Body.GROUND)
    covered = (bodies == Body.GROUND) & (np.arange(grid.shape[2]) + 2 < cover[..., None])
    grid = np.array([numbers.get(material, 0) for material in materials], np.uint16)[grid]
    grid[covered] += len(blocks)
    return Scene(grid[..., : column_heights(grid > 0).max()], blocks + shaded, HORIZON, ZENITH)
