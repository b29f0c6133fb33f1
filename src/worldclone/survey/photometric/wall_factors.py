"""What a frame says of its pose, through the renderer."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.devices import average_pool
from worldclone.models.scene.decoder import Drawing, SceneDecoder, View
from worldclone.survey.geometry.se2 import Indices
from worldclone.survey.optim.factors import UnaryFactors
from worldclone.survey.photometric.align import STENCIL, as_pictures

INDEPENDENT_VALUES = 60
"""A picture's errors go together, so it tells only as much as this many of its values would."""
CLEAR_VIEW = 2.0
"""A frame that sees this many steps is seldom misplaced."""
PIECE_FRAMES = 1024
STRIPS = 16
"""A picture's columns are merged into at most this many."""
STRETCHES = 4
"""Of each wall. Neighbouring strips that show one stretch make one sighting."""


class WallFactors(NamedTuple):
    """n factors, each of one frame against one wall. The wall's two corners carry the factor with
    them, each by its share."""

    frames: Indices
    corners: Indices
    """(n, 2)."""
    shares: Floats
    """(n,) of the second corner."""
    information: Floats
    rhs: Floats

    @property
    def factors(self) -> UnaryFactors:
        return UnaryFactors(self.information, self.rhs)

    @staticmethod
    def join(parts: list["WallFactors"]) -> "WallFactors":
        return WallFactors(*map(np.concatenate, zip(*parts, strict=True)))


@torch.no_grad()
def strip_factors(
    draw: Drawing, target: Tensor, poses: Floats, deltas: Floats
) -> tuple[UnaryFactors, Floats]:
    """A factor for each upright strip of each picture (n, strips), and the pictures' errors (n,).

    `target` (n, 3, h, W) is what `draw` should show. Slopes are taken over `deltas` (n, 3).
    """
    around = torch.from_numpy(poses[:, None] + STENCIL * deltas[:, None]).float().to(target.device)
    gaps = as_pictures(draw(around.flatten(0, 1))).unflatten(0, (len(poses), -1)) - target[:, None]
    gaps = average_pool(gaps.flatten(0, 2), min(STRIPS, target.shape[-1]))
    mixing = np.vstack([STENCIL.T, np.full(len(STENCIL), -1 / len(STENCIL))])
    parts = torch.from_numpy(mixing).to(gaps) @ gaps.view(*around.shape[:2], -1)
    parts = parts.unflatten(2, (-1, gaps.shape[-1])).permute(0, 3, 1, 2).contiguous()
    squares = parts.square()  # (n, strips, three slopes and the miss, values)
    errors = squares[:, :, 3].mean((1, 2))
    # Where the picture changes fast, its slopes do not hold far.
    scale = errors + squares[:, :, :3].mean((1, 2, 3)) / 4 + 1e-5
    weights = 1 / (scale[:, None, None, None] + squares[:, :, 3:] / 3)
    products = ((parts[:, :, :3] * weights) @ parts.mT).cpu().numpy()
    products = products * (INDEPENDENT_VALUES / weights[0].numel()) / deltas[:, None, :, None]
    return UnaryFactors(
        products[..., :3] / deltas[:, None, None], products[..., 3]
    ), errors.cpu().numpy()


@torch.no_grad()
def view_depths(scene: SceneDecoder, view: View, poses: Floats) -> Floats:
    """(n, 3) → (n,): the median distance to the walls in view, in steps."""
    pieces = torch.from_numpy(poses).float().to(scene.reach.device).split(PIECE_FRAMES)
    depths = torch.cat([scene.cast(piece, view)[2].depths.median(1).values for piece in pieces])
    return (depths.clamp(max=0.5) * scene.reach).cpu().numpy()


def deltas_at(scene: SceneDecoder, view: View, poses: Floats, radians: float) -> Floats:
    """(n, 3): a turn by `radians`, and moves that look as large from the walls in view."""
    depths = view_depths(scene, view, poses).clip(min=1)
    return radians * np.column_stack([depths, depths, np.ones(len(poses))])


@torch.no_grad()
def wall_factors(
    scene: SceneDecoder, view: View, frames: Indices, poses: Floats, factors: UnaryFactors
) -> WallFactors:
    """The factors (n, strips) of n `frames`, sorted by the wall that each strip shows."""
    origins, ahead, hits = scene.cast(torch.from_numpy(poses).float().to(scene.reach.device), view)
    strips = factors.rhs.shape[1]
    columns = view.optics.columns[((np.arange(strips) + 0.5) * scene.size[1] / strips).astype(int)]
    origins, ahead = (x.cpu().numpy() @ np.array([[1], [1j]]) for x in (origins, ahead))
    walls, depths = (x[:, columns].cpu().numpy() for x in (hits.wall, hits.depths))
    points = origins + depths * ahead * (1 - 1j * view.optics.rays[columns].cpu().numpy())
    corners = scene.walls.placed().cpu().numpy() @ np.array([1, 1j])
    following = scene.walls.following.cpu().numpy()
    edges = (corners[following] - corners)[walls]
    shares = (((points - corners[walls]) * edges.conj()).real / (abs(edges) ** 2 + 1e-9)).clip(0, 1)

    stretches = walls * (STRETCHES + 1) + (shares * STRETCHES).astype(int)
    firsts = np.flatnonzero(np.diff(stretches, prepend=-1))
    weights = factors.information[..., 0, 0] + factors.information[..., 1, 1] + 1e-9
    weighted, weights, information, rhs = (
        np.add.reduceat(x.reshape(-1, *x.shape[2:]), firsts)
        for x in (shares * weights, weights, *factors)
    )
    walls = walls.flatten()[firsts]
    ends = np.column_stack([walls, following[walls]])
    return WallFactors(frames[firsts // strips], ends, weighted / weights, information, rhs)
