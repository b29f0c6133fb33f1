"""Mazes on the block renderer, generated from a seed or drawn in a text file."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from worldclone.data.episode import Frames
from worldclone.worlds import textures
from worldclone.worlds.blocks import Block, Camera, Scene
from worldclone.worlds.floor import Floor, walls_from_rows
from worldclone.worlds.settings import Settings
from worldclone.worlds.world import PlanarWorld

# A cell is one block. The camera and the walker are Memory Maze's, in proportion.
RADIUS = 0.1  # cells
EYE_HEIGHT = 0.6  # cells, where a wall is 1
FIELD_OF_VIEW = 80.0  # degrees
LOOK_DOWN = 5.7  # degrees

WALL_STYLES = (  # colour, courses, stones in a course; a drawing's digits count from 0
    ((0.86, 0.47, 0.38), 8, 4),
    ((0.40, 0.60, 0.32), 4, 3),
    ((0.16, 0.50, 0.80), 8, 2),
    ((0.90, 0.74, 0.24), 4, 4),
    ((0.78, 0.26, 0.45), 8, 3),
    ((0.56, 0.44, 0.76), 4, 2),
    ((0.24, 0.68, 0.66), 8, 4),
    ((0.72, 0.70, 0.66), 4, 3),
    ((0.58, 0.38, 0.22), 8, 1),
    ((0.92, 0.54, 0.16), 4, 4),
)
STYLES_IN_A_MAP = 4  # few, so that places look alike
PATCH = 3  # cells along a patch of walls in one style
CORRIDOR, ROOM = (0.12, 0.17, 0.22), (0.22, 0.28, 0.33)
MARKS = ((0.80, 0.18, 0.14), (0.45, 0.78, 0.40), (0.18, 0.62, 0.95))
CELLS_PER_MARK = 16
HORIZON, ZENITH = (0.62, 0.74, 0.86), (0.24, 0.42, 0.70)
LOOP_SHARE = 0.15  # of the walls between passages that are opened besides the spanning tree


class Maze(PlanarWorld):
    """A maze of `cells` by `cells` inside its outer wall, or the settings' drawing."""

    default_step = 0.25
    default_turn = 20.0

    def __init__(self, settings: Settings, cells: int = 0) -> None:
        rng = np.random.default_rng(settings.map_seed)
        rows = settings.map.splitlines() if settings.map else generate(cells, rng)
        floor = Floor(walls_from_rows(rows, "."), (0.0, 0.0), 1.0, RADIUS)
        super().__init__(settings, floor, longest_step=1.0)
        self.scene = _furnish(np.array([list(row) for row in reversed(rows)]), rng)
        self.camera = Camera(settings.size, FIELD_OF_VIEW, LOOK_DOWN)

    def render(self, poses: NDArray[np.float32]) -> Frames:
        """Poses (N, 3) -> frames (N, H, W, 3)."""
        return self.scene.render(self.camera, np.insert(poses, 2, 1 + EYE_HEIGHT, axis=1))

    def model(self) -> Scene:
        """The maze itself."""
        return self.scene


def generate(cells: int, rng: np.random.Generator) -> list[str]:
    """The drawing of a maze with a few loops and rooms. `cells` is odd."""
    plan = np.full((cells + 2, cells + 2), "#")
    plan[1::2, 1::2] = "."
    gaps = [(j, i) for j in range(1, cells + 1) for i in range(1, cells + 1) if (i + j) % 2]
    for j, i in rng.permutation(gaps):  # Kruskal's algorithm
        parts = ndimage.label(plan == ".")[0]
        joins = max(parts[j - 1, i], parts[j, i - 1]) != max(parts[j + 1, i], parts[j, i + 1])
        if joins or rng.random() < LOOP_SHARE:
            plan[j, i] = "."
    for j, i in 1 + 2 * rng.integers(cells // 2, size=(cells // 4, 2)):
        plan[j : j + 3, i : i + 3] = "."
    return ["".join(row) for row in plan]


def _furnish(plan: NDArray[np.str_], rng: np.random.Generator) -> Scene:
    """A drawing's characters (Y, X) -> one layer of ground under one layer of walls."""
    corridor, room = textures.paving(rng, CORRIDOR), textures.paving(rng, ROOM)
    grounds = [corridor, room, *(textures.with_disc(room, colour) for colour in MARKS)]
    walls = [textures.masonry(rng, *style) for style in WALL_STYLES]

    is_floor = plan == "."
    ground = ndimage.binary_opening(is_floor, np.ones((2, 2))).astype(int)
    marked = rng.permutation(np.flatnonzero(is_floor))[: 1 + is_floor.sum() // CELLS_PER_MARK]
    ground.flat[marked] = 2 + np.arange(len(marked)) % len(MARKS)

    j, i = np.indices(plan.shape) // min(PATCH, (len(plan) + 2) // 3)
    patch = j * (i.max() + 1) + i
    chosen = rng.permutation(len(WALL_STYLES))[:STYLES_IN_A_MAP]
    style = chosen[rng.permutation(patch.max() + 1) % STYLES_IN_A_MAP][patch]
    drawn = np.char.isdigit(plan)
    style[drawn] = plan[drawn].astype(int)

    grid = np.stack([1 + ground, np.where(is_floor, 0, 1 + len(grounds) + style)], axis=2)
    return Scene(grid, [Block(face, face) for face in grounds + walls], HORIZON, ZENITH)
