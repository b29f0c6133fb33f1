"""Bilinear lookup in a grid."""

import torch.nn.functional as F
from torch import Tensor


def sample(grid: Tensor, points: Tensor, outside: str = "border") -> Tensor:
    """(C, Y, X) at points (..., 2) whose x and y run from -1 to 1 → (C, ...)."""
    flat = points.reshape(1, 1, -1, 2)
    values = F.grid_sample(grid[None], flat, padding_mode=outside, align_corners=True)
    return values.view(len(grid), *points.shape[:-1])
