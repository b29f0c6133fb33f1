"""A learned pinhole camera on the agent."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

MAX_SHEAR = 0.45
"""Keeps every row looking forward: a pitch of about 25°."""


class Optics(NamedTuple):
    """What the camera's parameters come to, for h chosen rows, W columns and R + 1 rays.

    A ray is a vertical fan, so one ray serves every row. A pitched camera's columns are not
    vertical, which is why each row mixes the R gaps between the rays in its own way.
    """

    rays: Tensor
    """(R+1,) to the right, per unit of depth."""
    columns: Tensor
    """(W,) the ray at the middle of each column."""
    slopes: Tensor
    """(h,) upwards, per unit of depth."""
    row_heights: Tensor
    """(h,) the range of slopes that a row covers."""
    mixing: Tensor
    """(h, R, W) the share of each gap in each pixel."""

    def sights(self, ahead: Tensor, depths: Tensor) -> tuple[Tensor, Tensor]:
        """Axes (B, 2) and their rays' depths (B, R+1) → each column's direction (B, W, 2) and
        depth (B, W), the latter without gradient."""
        return directions(ahead, self.rays[self.columns]), depths.detach()[:, self.columns]


def directions(ahead: Tensor, rays: Tensor) -> Tensor:
    """Axes (B, 2) and rays (n,) → (B, n, 2): where each ray goes on the map, per unit of depth."""
    right = torch.stack([ahead[:, 1], -ahead[:, 0]], 1)
    return ahead[:, None] + rays[:, None] * right[:, None]


class Camera(nn.Module):
    """Field of view, pitch, lens distortion, and where the camera sits on the agent."""

    def __init__(self, size: tuple[int, int], rays_per_column: float) -> None:
        super().__init__()
        self.size, self.rays_per_column = size, rays_per_column
        self.log_spread = nn.Parameter(torch.zeros(()))  # ln tan(half the horizontal view)
        # Pitch both lowers the horizon and shears the columns; some renderers do only the first.
        self.horizon = nn.Parameter(torch.zeros(()))
        self.shear = nn.Parameter(torch.zeros(()))
        self.distortion = nn.Parameter(torch.zeros(()))
        self.yaw = nn.Parameter(torch.zeros(()))
        self.offset = nn.Parameter(torch.zeros(2))  # ahead and to the left, in steps

    def field_of_view(self) -> float:
        """Horizontal, in degrees."""
        return math.degrees(2 * math.atan(math.exp(self.log_spread.item())))

    def axial(self, size: tuple[int, int]) -> Tensor:
        """(h,): the depth along the optical axis of what each row sees one unit ahead."""
        up = 1 - (2 * torch.arange(size[0]).to(self.shear) + 1) / size[0]
        shear = self.shear.clamp(-MAX_SHEAR, MAX_SHEAR)
        return (1 + (shear * self.horizon).relu()).sqrt() / (1 + shear * up)

    def place(self, poses: Tensor) -> tuple[Tensor, Tensor]:
        """(B, 3) → the camera's position and the direction of its axis, each (B, 2)."""
        x, y, heading = poses.unbind(1)
        cos, sin, (ahead, left) = heading.cos(), heading.sin(), self.offset
        position = torch.stack([x + ahead * cos - left * sin, y + ahead * sin + left * cos], 1)
        heading = heading + self.yaw
        return position, torch.stack([heading.cos(), heading.sin()], 1)

    def optics(self, rows: Tensor, size: tuple[int, int] | None = None) -> Optics:
        """For the pixel rows (h,), counted from the top, of a picture of any `size`."""
        height, width = size or self.size
        device = rows.device
        pixel = 2 * self.log_spread.exp() / width
        tall = pixel * (self.size[0] * width / (self.size[1] * height))
        up = (height / 2 - 0.5 - rows) / height * 2
        shear = self.shear.clamp(-MAX_SHEAR, MAX_SHEAR)
        forward = 1 + shear * up
        slopes = (up - self.horizon) * (height / 2) * tall / forward
        row_heights = tall * (1 + shear * self.horizon) / forward**2

        inside = round(width * self.rays_per_column)
        lean = abs(shear.item())
        margin = round(inside / 2 * lean / (1 - lean))
        ray_edges = torch.arange(inside + 2 * margin + 1, device=device) - inside / 2 - margin
        ray_edges = (ray_edges * width / inside)[:, None]
        edges = (torch.arange(width + 1, device=device) - width / 2) / forward[:, None, None]
        covered = (edges - ray_edges[:-1]).clamp(0, width / inside)
        mixing = covered.diff(dim=2)
        mixing = mixing / mixing.sum(1, keepdim=True).clamp(min=1e-6)

        across = ray_edges[:, 0]
        rays = across * pixel * (1 + self.distortion * (2 * across / width) ** 2)
        columns = (
            (torch.arange(width, device=device) + 0.5) * inside / width + 0.5
        ).long() + margin
        return Optics(rays, columns, slopes, row_heights, mixing)
