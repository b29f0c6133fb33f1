"""Standing the decoder's walls, for its training to move."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from worldclone.models.scene.decoder import SceneDecoder
from worldclone.survey.geometry.odometry import Poses
from worldclone.survey.geometry.polygons import (
    Rings,
    signed_area,
    simplify,
    walked_area,
    wall_direction,
)
from worldclone.survey.mapping.deformation import Warp
from worldclone.survey.mapping.reconstruction import Draft

WALL_TOLERANCE = 0.008
"""In map units."""
MAP_MARGIN = 1.15
"""The map is this much wider than the walked area, to hold the walls."""
FIRST_RETREAT = 0.3
"""In steps."""


@torch.no_grad()
def square_up(draft: Draft, tolerance: float = WALL_TOLERANCE) -> None:
    """Centre the map, turn its walls along the axes, and stand them round the walked area."""
    reached, refused = draft.contacts()
    turn = -wall_direction(simplify(rings := walked_area(reached, refused), 0.5) or rings)
    turned = reached @ np.array([1, 1j]) * np.exp(1j * turn)
    low, high = (complex(f(turned.real), f(turned.imag)) for f in (np.min, np.max))
    draft.poses = Poses(np.array([-(low + high) / 2]), np.array([turn])).then(draft.poses)
    reach = max((high - low).real, (high - low).imag) / 2 * MAP_MARGIN + 2
    draft.scene.reach.fill_(reach)
    enclose(draft, FIRST_RETREAT, tolerance)
    draft.scene.log_heights.fill_(np.log(draft.depth() / reach) - 1)


@torch.no_grad()
def enclose(draft: Draft, retreat: float, tolerance: float) -> None:
    """Stand new walls `retreat` steps outside the walked area."""
    reach = draft.scene.reach.item()
    set_walls(draft.scene, [ring / reach for ring in walked_area(*draft.contacts())], tolerance)
    draft.scene.walls.retreat.fill_(retreat / reach)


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
def bend(draft: Draft, warp: Warp) -> None:
    """Move the poses, and with them the walls, the ground and the ceiling."""
    scene, reach = draft.scene, draft.scene.reach.item()

    def moves(points: Tensor) -> Tensor:
        """(..., 2) in map units."""
        places = points.reshape(-1, 2).cpu().numpy() @ np.array([reach, 1j * reach])
        return points.new_tensor(warp(places)[:, :2] / reach).view_as(points)

    draft.poses = draft.poses.moved(warp(draft.poses.position))
    corners = scene.walls.placed()[: scene.walls.table().shape[1]]
    scene.walls.carry_to(corners + moves(corners))
    for planes in scene.planes:
        ticks = torch.linspace(-1, 1, planes.shape[2], device=planes.device)
        grid = torch.stack(torch.meshgrid(ticks, ticks, indexing="xy"), -1)
        halves = planes.view(-1, 1, len(ticks), len(ticks)).transpose(0, 1)
        sources = (grid - moves(grid))[None]
        planes.copy_(F.grid_sample(halves, sources, "bicubic", "border", True).view_as(planes))


@torch.no_grad()
def span_textures(draft: Draft) -> None:
    """Stretch the wall texture from the ground to the top of nearly every wall."""
    scene, view = draft.scene, draft.scene.view()
    _, ahead, hits = scene.cast(draft.poses_in(draft.slots(1000)), view)
    heights = scene.shade(hits, ahead, view.optics, detailed=False)[3].exp()
    eye, top = scene.log_heights.exp()
    scene.texture_span.copy_(1.05 * torch.stack([-eye, top * heights.quantile(0.95)]))
