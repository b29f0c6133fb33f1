"""Pictures of a whole scene for people: from a high angle, and from straight above."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from worldclone.data.episode import Floats, Frames
from worldclone.data.frames import Size, resize
from worldclone.worlds.blocks import Block, Camera, Scene, column_heights

HEADING = math.radians(60)  # the high view looks north-north-east
PITCH = math.radians(42)  # below the horizontal
FIELD_OF_VIEW = 30.0  # degrees, along both sides
FILL = 0.96  # of the picture's side that the scene takes
BACKGROUND = (1.0, 1.0, 1.0)
OVERSAMPLING = 1.5  # of the upright picture from which the high view is taken
RELIEF = 0.1  # how much a step of one block lightens or darkens the map
TEXELS = 16  # at least this many along a block of the map, where memory allows
MAX_MAP_SIDE = 2048  # texels

# The high view's right, up and forward, as rows.
AXES = np.array(
    [
        [math.sin(HEADING), -math.cos(HEADING), 0],
        [math.cos(HEADING) * math.sin(PITCH), math.sin(HEADING) * math.sin(PITCH), math.cos(PITCH)],
        [
            math.cos(HEADING) * math.cos(PITCH),
            math.sin(HEADING) * math.cos(PITCH),
            -math.sin(PITCH),
        ],
    ]
)


def viewpoint(points: Floats) -> Floats:
    """Where the high view's camera stands so that points (N, 3) just fill its picture -> (3,)."""
    seen = points @ AXES.T
    spread = FILL * math.tan(math.radians(FIELD_OF_VIEW) / 2)
    low = (seen[:, :2] + spread * seen[:, 2:]).min(0)
    high = (seen[:, :2] - spread * seen[:, 2:]).max(0)
    return np.append((low + high) / 2, (low - high).min() / 2 / spread) @ AXES


def high_view(scene: Scene, size: int) -> Frames:
    """A pitched camera's picture (size, size, 3) of a whole scene.

    The renderer's camera is upright, but two cameras at one point differ only by a warp.
    """
    corners = ndimage.binary_dilation(np.pad(scene.grid > 0, (0, 1)), np.ones((2, 2, 2)), origin=-1)
    eye = viewpoint(np.argwhere(corners)[:, [1, 0, 2]].astype(float))
    west, south = np.maximum(np.ceil(-eye[:2]), 1).astype(int)  # air that reaches under the eye
    grid = np.pad(scene.grid, [(south, 0), (west, 0), (0, 0)])

    focal = size / 2 / math.tan(math.radians(FIELD_OF_VIEW) / 2)
    down, right = (np.indices((size, size)) + 0.5 - size / 2) / focal
    ahead = math.cos(PITCH) - down * math.sin(PITCH)
    down, right = (math.sin(PITCH) + down * math.cos(PITCH)) / ahead, right / ahead
    middle, scale = (down.min() + down.max()) / 2, OVERSAMPLING * focal * math.cos(PITCH)
    height, width = (math.ceil(np.ptp(side) * scale) + 2 for side in (down, right))
    camera = Camera(
        (height, width),
        math.degrees(2 * math.atan(height / 2 / scale)),
        math.degrees(math.atan(middle)),
    )
    eyes = np.array([[eye[0] + west, eye[1] + south, eye[2], HEADING]])
    upright = Scene(grid, scene.blocks, BACKGROUND, BACKGROUND).render(camera, eyes)[0]
    at = [(down - middle) * scale + (height - 1) / 2, right * scale + (width - 1) / 2]
    return np.dstack([ndimage.map_coordinates(upright[..., c], at, order=1) for c in range(3)])


def top_view(scene: Scene, size: Size) -> Frames:
    """The top of each column, north up and lit from the north-west -> (*size, 3)."""
    sharp = max(TEXELS, max(size) // max(scene.grid.shape[:2]))
    side = min(sharp, max(MAX_MAP_SIDE // max(scene.grid.shape[:2]), 1))
    tiles = np.array([np.full((side, side, 3), 255), *(_tile(b, side) for b in scene.blocks)])
    is_cube = np.array([False, *(not block.crossed for block in scene.blocks)])
    grid = scene.grid[::-1]
    heights = column_heights(is_cube[grid])
    tops = np.take_along_axis(grid, np.maximum(heights - 1, 0)[..., None], 2)[..., 0]
    rise = heights - np.pad(heights, [(1, 0), (1, 0)], "edge")[:-1, :-1]
    light = np.where(heights > 0, 1 + RELIEF * rise.clip(-2, 1), 1).astype(np.float32)
    lit = (tiles.astype(np.float32)[tops] * light[..., None, None, None]).clip(0, 255)
    picture = lit.astype(np.uint8).swapaxes(1, 2).reshape(len(grid) * side, -1, 3)
    return resize(picture, size)


def _tile(block: Block, side: int) -> Frames:
    """A block's top as the map shows it, with its holes filled -> (side, side, 3)."""
    texture = np.rint(255 * block.top[::-1, :, :3].clip(0, 1)).astype(np.uint8)
    return resize(texture, (side, side))


def plan_model(walls: NDArray[np.bool_], wall_height: int) -> Scene:
    """A plain model of a floor plan (Y, X), for a simulator that draws no such views itself."""
    near_floor = ndimage.binary_dilation(~walls, np.ones((3, 3)))
    grid = np.dstack([near_floor, *[2 * (walls & near_floor)] * wall_height])
    faces = [np.full((1, 1, 3), colour) for colour in ((0.86, 0.84, 0.78), (0.42, 0.47, 0.56))]
    return Scene(grid, [Block(face, face) for face in faces], BACKGROUND, BACKGROUND)
