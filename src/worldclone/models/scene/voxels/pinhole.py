"""A learned pinhole camera at any pose: pixels → rays in the world. x is ahead, y left and z up."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

POSE = 6
"""x, y, heading, pitch, height and roll. A shorter pose has zeros for the rest."""


def pixel_centres(count: int, device: torch.device | None = None) -> Tensor:
    """(count,) between -1 and 1."""
    return (2 * torch.arange(count, device=device) + 1) / count - 1


def rotations(heading: Tensor, pitch: Tensor, roll: Tensor) -> Tensor:
    """Angles (N,) → (N, 3, 3), from the camera's axes to the world's. Pitch looks up."""
    angles = torch.stack([heading, pitch, roll])
    (ch, cp, cr), (sh, sp, sr) = angles.cos(), angles.sin()
    ahead = torch.stack([ch * cp, sh * cp, sp], 1)
    left = torch.stack([-sh, ch, torch.zeros_like(sh)], 1)
    up = torch.stack([-ch * sp, -sh * sp, cp], 1)
    cr, sr = cr[:, None], sr[:, None]
    return torch.stack([ahead, cr * left + sr * up, cr * up - sr * left], 2)


class Pinhole(nn.Module):
    """The intrinsics, and where the camera sits on the agent."""

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.aspect = size[0] / size[1]
        self.log_tan = nn.Parameter(torch.zeros(()))  # of half the horizontal field of view
        self.horizon = nn.Parameter(torch.zeros(()))  # the principal point's height in the picture
        self.distortion = nn.Parameter(torch.zeros(()))  # radial
        self.angles = nn.Parameter(torch.zeros(3))  # yaw, pitch and roll
        self.offset = nn.Parameter(torch.zeros(2))  # ahead and to the left, in steps

    def field_of_view(self) -> float:
        """Horizontal, in degrees."""
        return math.degrees(2 * math.atan(math.exp(self.log_tan.item())))

    def extrinsics(self, poses: Tensor) -> tuple[Tensor, Tensor]:
        """(N, 3 to 6) → the cameras' positions (N, 3) and rotations (N, 3, 3)."""
        x, y, heading, pitch, height, roll = F.pad(poses, (0, POSE - poses.shape[1])).unbind(1)
        cos, sin, (ahead, left) = heading.cos(), heading.sin(), self.offset
        origins = [x + ahead * cos - left * sin, y + ahead * sin + left * cos, height]
        yaw, tilt, lean = self.angles
        return torch.stack(origins, 1), rotations(heading + yaw, pitch + tilt, roll + lean)

    def directions(self, down: Tensor, across: Tensor) -> Tensor:
        """Places in the picture, from -1 to 1 → (..., 3) in the camera's axes, at a depth of 1."""
        left, up = torch.broadcast_tensors(-across, (-down - self.horizon) * self.aspect)
        scale = self.log_tan.exp() * (1 + self.distortion * (left.square() + up.square()))
        return torch.stack([torch.ones_like(left), left * scale, up * scale], -1)

    def rays(self, poses: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        """Poses (N, 3 to 6) and `directions` (N or 1, n, 3) → origins and rays, (N·n, 3) each."""
        origins, turns = self.extrinsics(poses)
        rays = directions @ turns.mT
        return origins[:, None].expand_as(rays).reshape(-1, 3), rays.reshape(-1, 3)
