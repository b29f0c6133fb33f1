"""Pose → frame, as a blend of the stored frames nearest to it, each warped by the mean flow."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from worldclone.data.errors import InputError
from worldclone.data.frames import Size
from worldclone.models.parts import Config
from worldclone.models.scene.renderer import Lens, Renderer
from worldclone.models.scene.voxels.pinhole import pixel_centres

BLENDED = 16
SIGMAS = (1.5, 0.2)
"""How far off a stored frame may be, in steps and in radians."""
LARGEST_WARPS = (0.3, 0.4, 1.2)
"""Ahead and aside in usual depths, and the turn in half widths of the picture."""
PIECE_VALUES = 1 << 22


class MeanScene(Config):
    """What every view is taken to show: the ground, and something upright and far."""

    half_fov: PositiveFloat
    """Horizontal, in radians. A pixel's angle is in proportion to its place."""
    horizon: float
    """Its height in the picture, from -1 to 1."""
    far_share: PositiveFloat
    """The inverse depth above the horizon, beside what the ground adds in half the picture."""
    nearness: PositiveFloat
    """The mean inverse depth, in steps."""

    def relative_nearness(self, rows: int) -> Tensor:
        """(rows,), with a mean of 1."""
        below = (pixel_centres(rows) + self.horizon).relu()
        return (self.far_share + below) / (self.far_share + (1 + self.horizon) ** 2 / 4)


class StoredViewsSpec(Config):
    size: tuple[PositiveInt, PositiveInt]
    views: int = Field(ge=1, le=1 << 22)
    scene: MeanScene


class StoredViews(Renderer):
    kind = "views"
    Spec = StoredViewsSpec

    pictures: Tensor
    """uint8 (n, H, W, 3)."""
    poses: Tensor
    """(n, 3)."""

    def __init__(self, spec: StoredViewsSpec) -> None:
        super().__init__(spec)
        self.size, self.scene = spec.size, spec.scene
        self.register_buffer("pictures", torch.zeros(spec.views, *spec.size, 3, dtype=torch.uint8))
        self.register_buffer("poses", torch.zeros(spec.views, 3))

    def frames(self, poses: Tensor, size: Size | None = None) -> Tensor:
        size = size or self.size
        if torch.compiler.is_exporting():
            return self._draw(poses, size)
        most = max(len(self.poses), BLENDED * 3 * max(math.prod(size), math.prod(self.size)))
        return torch.cat([self._draw(x, size) for x in poses.split(1 + PIECE_VALUES // most)])

    def depths(self, poses: Tensor, size: Size | None = None) -> Tensor:
        raise InputError(
            "depth",
            "this clone stores the views of a track, and has no geometry",
            "Record walks that roam, and see each place from several sides.",
        )

    def lens(self, size: Size | None = None) -> Lens:
        down, across = (pixel_centres(count).numpy() for count in size or self.size)
        half, aspect = self.scene.half_fov, self.size[0] / self.size[1]
        left, up = np.meshgrid(-across * half, -(down + self.scene.horizon) * half * aspect)
        return Lens(np.zeros(3), np.stack([np.ones_like(up), left, up], -1), math.degrees(2 * half))

    def _nearness(self, rows: int) -> Tensor:
        return self.scene.nearness * self.scene.relative_nearness(rows)[:, None].to(self.poses)

    def _draw(self, poses: Tensor, size: Size) -> Tensor:
        gaps = (_points(poses)[:, None] - _points(self.poses)).square().sum(2)
        gaps, chosen = gaps.topk(min(BLENDED, len(self.poses)), largest=False)
        # The weights fall to nothing at the farthest one, so the picture does not jump.
        weights = (gaps[:, -1:] - gaps + 1e-3) / (gaps[:, :1] + gaps + 1)
        ahead, left, turn = self._offsets(poses, self.poses[chosen])[..., None, None].unbind(2)

        down, across = (pixel_centres(count, poses.device) for count in size)
        near, horizon = self._nearness(size[0]), self.scene.horizon
        zoom = 1 / (1 + ahead * near).clamp(min=0.2)
        x = (across - left * near / self.scene.half_fov) * zoom - turn / self.scene.half_fov
        y = ((down[:, None] + horizon) * zoom - horizon).expand_as(x)
        sources = self.pictures[chosen.flatten()].permute(0, 3, 1, 2).float()
        grid = torch.stack([x, y], -1).flatten(0, 1)
        warped = F.grid_sample(sources, grid, padding_mode="border", align_corners=False)
        weights = weights[..., None, None] / (1 + 20 * (x.abs() - 1).relu())
        total = (warped.view(-1, chosen.shape[1], 3, *size) * weights[:, :, None]).sum(1)
        return (total / weights.sum(1, keepdim=True) + 0.5).to(torch.uint8).permute(0, 2, 3, 1)

    def _offsets(self, poses: Tensor, views: Tensor) -> Tensor:
        """(B, 3), (B, K, 3) → (B, K, 3): the poses as seen from the views, within bounds."""
        x, y, turn = (poses[:, None] - views).unbind(2)
        cos, sin = views[..., 2].cos(), views[..., 2].sin()
        offsets = torch.stack(
            [x * cos + y * sin, y * cos - x * sin, torch.atan2(turn.sin(), turn.cos())], 2
        )
        ahead, aside, shift = LARGEST_WARPS
        scene = self.scene
        bounds = poses.new_tensor(
            [ahead / scene.nearness, aside / scene.nearness, shift * scene.half_fov]
        )
        return bounds * (offsets / bounds).tanh()


def _points(poses: Tensor) -> Tensor:
    facing = torch.cat([poses[:, 2:].cos(), poses[:, 2:].sin()], 1)
    return torch.cat([poses[:, :2] / SIGMAS[0], facing / SIGMAS[1]], 1)
