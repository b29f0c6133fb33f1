"""Standing the renderer's walls, for its training to move."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from worldclone.models.scene.decoder import SceneDecoder
from worldclone.survey.geometry.polygons import (
    Rings,
    signed_area,
    simplify,
    visited_area,
    wall_direction,
)
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.mapping.deformation import DeformationGrid
from worldclone.survey.mapping.reconstruction import Reconstruction

WALL_TOLERANCE = 0.008
"""In map units."""
MAP_MARGIN = 1.15
"""The map is this much wider than the visited area, to hold the walls."""
FIRST_RETREAT = 0.3
"""In steps."""


@torch.no_grad()
def align_axes(reconstruction: Reconstruction, tolerance: float = WALL_TOLERANCE) -> None:
    """Centre the map, turn its walls along the axes, and stand them round the visited area."""
    reached, blocked = reconstruction.boundary_points()
    turn = -wall_direction(simplify(rings := visited_area(reached, blocked), 0.5) or rings)
    turned = reached @ np.array([1, 1j]) * np.exp(1j * turn)
    low, high = (complex(f(turned.real), f(turned.imag)) for f in (np.min, np.max))
    reconstruction.poses = SE2(np.array([-(low + high) / 2]), np.array([turn])).compose(
        reconstruction.poses
    )
    reach = max((high - low).real, (high - low).imag) / 2 * MAP_MARGIN + 2
    reconstruction.scene.reach.fill_(reach)
    enclose(reconstruction, FIRST_RETREAT, tolerance)
    reconstruction.scene.log_heights.fill_(np.log(reconstruction.depth() / reach) - 1)


@torch.no_grad()
def enclose(reconstruction: Reconstruction, retreat: float, tolerance: float) -> None:
    """Stand new walls `retreat` steps outside the visited area."""
    reach = reconstruction.scene.reach.item()
    set_walls(
        reconstruction.scene,
        [ring / reach for ring in visited_area(*reconstruction.boundary_points())],
        tolerance,
    )
    reconstruction.scene.walls.retreat.fill_(retreat / reach)


@torch.no_grad()
def set_walls(scene: SceneDecoder, rings: Rings, tolerance: float = WALL_TOLERANCE) -> None:
    largest = max(rings, key=signed_area)
    # A ring round an obstacle that has shrunk away turns inside out.
    rings = [ring for ring in rings if ring is largest or signed_area(ring) < 0]
    while sum(map(len, simple := simplify(rings, tolerance))) > scene.shape.max_walls:
        tolerance *= 1.3
    scene.walls.set_rings(simple or [np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])])
    for code in (scene.wall_codes, *scene.codes):
        code.zero_()


@torch.no_grad()
def deform(reconstruction: Reconstruction, warp: DeformationGrid) -> None:
    """Move the poses, and with them the walls, the ground and the ceiling."""
    scene, reach = reconstruction.scene, reconstruction.scene.reach.item()

    def moves(points: Tensor) -> Tensor:
        """(..., 2) in map units."""
        places = points.reshape(-1, 2).cpu().numpy() @ np.array([reach, 1j * reach])
        return points.new_tensor(warp(places)[:, :2] / reach).view_as(points)

    reconstruction.poses = reconstruction.poses.retract(warp(reconstruction.poses.position))
    corners = scene.walls.placed()[: scene.walls.table().shape[1]]
    scene.walls.carry_to(corners + moves(corners))
    for planes in scene.planes:
        ticks = torch.linspace(-1, 1, planes.shape[2], device=planes.device)
        grid = torch.stack(torch.meshgrid(ticks, ticks, indexing="xy"), -1)
        halves = planes.view(-1, 1, len(ticks), len(ticks)).transpose(0, 1)
        sources = (grid - moves(grid))[None]
        planes.copy_(F.grid_sample(halves, sources, "bicubic", "border", True).view_as(planes))


@torch.no_grad()
def span_textures(reconstruction: Reconstruction) -> None:
    """Stretch the wall texture from the ground to the top of nearly every wall."""
    scene, view = reconstruction.scene, reconstruction.scene.view()
    _, ahead, hits = scene.cast(reconstruction.poses_in(reconstruction.keyframes(1000)), view)
    heights = scene.shade(hits, ahead, view.optics, detailed=False)[3].exp()
    eye, top = scene.log_heights.exp()
    scene.texture_span.copy_(1.05 * torch.stack([-eye, top * heights.quantile(0.95)]))
