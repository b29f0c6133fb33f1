"""Starting, remeshing and deforming the wall renderer's polygons."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from worldclone.models.scene.decoder import SceneShape, SceneSpec
from worldclone.models.scene.wall_renderer import WallRenderer
from worldclone.survey.geometry.polygons import (
    Rings,
    signed_area,
    simplify,
    visited_area,
    wall_direction,
)
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.mapping.deformation import DeformationGrid
from worldclone.survey.reconstruction import SAMPLE_FRAMES, Reconstruction

WALL_TOLERANCE = 0.008
"""In map units."""
MAP_MARGIN = 1.15
"""The map is this much wider than the visited area, to hold the walls."""
FIRST_RETREAT = 0.3
"""In steps."""


def walls_of(recon: Reconstruction) -> WallRenderer:
    assert isinstance(recon.renderer, WallRenderer)
    return recon.renderer


@torch.no_grad()
def start_walls(recon: Reconstruction, shape: SceneShape) -> None:
    """Give it a renderer with the front end's camera, and no walls yet."""
    _, height, width, _ = recon.cache.frames.shape
    recon.renderer = scene = WallRenderer(SceneSpec(size=(height, width), shape=shape))
    scene.to(recon.device)
    scene.camera.log_spread.fill_(np.log(recon.front_end.tan_half_fov))
    scene.camera.yaw.fill_(recon.front_end.camera_yaw)


def pose_tensor(recon: Reconstruction, keyframes: Tensor) -> Tensor:
    return torch.from_numpy(recon.poses_in(keyframes)).float().to(recon.device)


@torch.no_grad()
def align_axes(recon: Reconstruction, tolerance: float = WALL_TOLERANCE) -> None:
    """Centre the map, turn its walls along the axes, and stand them round the visited area."""
    reached, blocked = recon.boundary_points()
    turn = -wall_direction(simplify(rings := visited_area(reached, blocked), 0.5) or rings)
    turned = reached @ np.array([1, 1j]) * np.exp(1j * turn)
    low, high = (complex(f(turned.real), f(turned.imag)) for f in (np.min, np.max))
    recon.poses = SE2(np.array([-(low + high) / 2]), np.array([turn])).compose(recon.poses)
    reach = max((high - low).real, (high - low).imag) / 2 * MAP_MARGIN + 2
    walls_of(recon).reach.fill_(reach)
    enclose(recon, FIRST_RETREAT, tolerance)
    walls_of(recon).log_heights.fill_(np.log(recon.depth() / reach) - 1)


@torch.no_grad()
def enclose(recon: Reconstruction, retreat: float, tolerance: float) -> None:
    """Stand new walls `retreat` steps outside the visited area."""
    reach = walls_of(recon).reach.item()
    set_walls(
        walls_of(recon),
        [ring / reach for ring in visited_area(*recon.boundary_points())],
        tolerance,
    )
    walls_of(recon).walls.retreat.fill_(retreat / reach)


@torch.no_grad()
def set_walls(scene: WallRenderer, rings: Rings, tolerance: float = WALL_TOLERANCE) -> None:
    largest = max(rings, key=signed_area)
    # A ring round an obstacle that has shrunk away turns inside out.
    rings = [ring for ring in rings if ring is largest or signed_area(ring) < 0]
    while sum(map(len, simple := simplify(rings, tolerance))) > scene.shape.max_walls:
        tolerance *= 1.3
    scene.walls.set_rings(simple or [np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])])
    for code in (scene.wall_codes, *scene.codes):
        code.zero_()


@torch.no_grad()
def deform(recon: Reconstruction, warp: DeformationGrid) -> None:
    """Move the poses, and with them the walls, the ground and the ceiling."""
    scene, reach = walls_of(recon), walls_of(recon).reach.item()

    def moves(points: Tensor) -> Tensor:
        """(..., 2) in map units."""
        places = points.reshape(-1, 2).cpu().numpy() @ np.array([reach, 1j * reach])
        return points.new_tensor(warp(places)[:, :2] / reach).view_as(points)

    recon.poses = recon.poses.retract(warp(recon.poses.position))
    corners = scene.walls.placed()[: scene.walls.table().shape[1]]
    scene.walls.carry_to(corners + moves(corners))
    for planes in scene.planes:
        ticks = torch.linspace(-1, 1, planes.shape[2], device=planes.device)
        grid = torch.stack(torch.meshgrid(ticks, ticks, indexing="xy"), -1)
        halves = planes.view(-1, 1, len(ticks), len(ticks)).transpose(0, 1)
        sources = (grid - moves(grid))[None]
        planes.copy_(F.grid_sample(halves, sources, "bicubic", "border", True).view_as(planes))


@torch.no_grad()
def span_textures(recon: Reconstruction) -> None:
    """Stretch the wall texture from the ground to the top of nearly every wall."""
    scene, view = walls_of(recon), walls_of(recon).view()
    _, ahead, hits = scene.cast(pose_tensor(recon, recon.keyframes(SAMPLE_FRAMES)), view)
    heights = scene.shade(hits, ahead, view.optics, detailed=False)[3].exp()
    eye, top = scene.log_heights.exp()
    scene.texture_span.copy_(1.05 * torch.stack([-eye, top * heights.quantile(0.95)]))
