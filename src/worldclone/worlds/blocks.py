"""A scene of textured blocks, and the camera that `raycast` draws it with."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numba
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from worldclone.data.episode import Floats, Frames
from worldclone.data.errors import InputError
from worldclone.worlds import raycast

Colour = tuple[float, float, float]  # red, green and blue from 0 to 1


@dataclass(frozen=True, eq=False)
class Block:
    """Textures (S, S, 3) from 0 to 1, S a power of two. A 0 in a fourth channel cuts a hole."""

    side: Floats
    top: Floats  # and bottom
    crossed: bool = False  # a plant: the side texture on both diagonals, and no cube


@dataclass(frozen=True)
class Camera:
    """An upright camera. It looks up or down by shifting its lens, so verticals stay vertical."""

    size: tuple[int, int]  # height and width in pixels
    field_of_view: float  # degrees, from top to bottom
    look_down: float = 0.0  # degrees


class Scene:
    """Unit cubes under a sky. `grid[y, x, z]` is 0 for air and n for `blocks[n - 1]`; z is up."""

    def __init__(
        self, grid: NDArray[np.integer], blocks: Sequence[Block], horizon: Colour, zenith: Colour
    ) -> None:
        self.grid, self.blocks, self.horizon, self.zenith = grid, blocks, horizon, zenith
        faces = np.array([[_mip_maps(block.side), _mip_maps(block.top)] for block in blocks])
        texels = np.concatenate([np.zeros_like(faces[:1]), faces])
        crossed = np.array([False, *(block.crossed for block in blocks)])
        see_through = (texels == 0).any((1, 2)) | crossed
        exposed = ndimage.binary_dilation(see_through[grid])
        exposed[..., -1] = True
        self._voxels = raycast.Voxels(
            grid=np.ascontiguousarray(grid, np.uint16),
            lows=exposed.argmax(2),
            heights=column_heights(grid > 0),
            see_through=see_through,
            crossed=crossed,
            texels=texels,
            resolution=len(blocks[0].side),
        )

    def with_grid(self, grid: NDArray[np.integer]) -> Scene:
        """The same blocks and sky in another arrangement."""
        return Scene(grid, self.blocks, self.horizon, self.zenith)

    def render(self, camera: Camera, eyes: Floats) -> Frames:
        """Eyes (N, 4) as x, y, z, heading, over the grid -> frames (N, H, W, 3), on all cores."""
        if not np.isfinite(eyes).all():  # the compiled loops check no index
            raise InputError("poses", "some are not finite", "Give finite numbers.")
        height, width = camera.size
        focal = height / 2 / math.tan(math.radians(camera.field_of_view) / 2)
        horizon = height / 2 - focal * math.tan(math.radians(camera.look_down))
        elevation = np.arctan((horizon - np.arange(height) - 0.5) / focal)
        blend = np.clip(elevation / (math.pi / 4), 0, 1)[:, None]
        sky = raycast.pack(self.horizon + blend * np.subtract(self.zenith, self.horizon))
        frames = np.empty((len(eyes), height, width, 3), np.uint8)
        eyes = np.ascontiguousarray(eyes, np.float64)
        draw = partial(raycast.render, self._voxels, sky, focal, horizon)
        threads = min(numba.config.NUMBA_NUM_THREADS, len(eyes))  # type: ignore[attr-defined]
        if threads < 2:
            draw(eyes, frames)
            return frames
        # Threads that end with the call: Numba's own are OpenMP's, which a fork does not survive.
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(draw, np.array_split(eyes, threads), np.array_split(frames, threads)))
        return frames


def column_heights(mask: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Mask (Y, X, Z) -> (Y, X): the level just above each column's highest True, or 0."""
    return np.where(mask.any(2), mask.shape[2] - mask[..., ::-1].argmax(2), 0)


def _mip_maps(texture: Floats) -> NDArray[np.uint64]:
    """Texture (S, S, 3 or 4) -> it and its halvings down to one texel, each column by column."""
    solid = texture[..., 3:] if texture.shape[2] == 4 else np.ones_like(texture[..., :1])
    level = np.concatenate([texture[..., :3] * solid, solid], 2).transpose(1, 0, 2)
    levels = []
    while True:
        colour, cover = level[..., :3], level[..., 3]
        packed = raycast.pack(colour / np.maximum(cover, 1e-9)[..., None])
        # Each level keeps the share of holes, or thin rails would vanish and leaves close up.
        rank = np.argsort(-cover, axis=None, kind="stable").argsort()
        levels.append(packed.ravel() * (rank + 0.5 <= cover.sum()))
        if len(level) == 1:
            return np.concatenate(levels)
        half = len(level) // 2
        level = level.reshape(half, 2, half, 2, 4).mean((1, 3))
