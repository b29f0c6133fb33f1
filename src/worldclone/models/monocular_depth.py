"""A small network that tells depth from one picture, of the one world that it was trained in."""

import math

import torch.nn.functional as F
from torch import Tensor, nn

PICTURE_SIDE, DEPTH_SIDE = 32, 16
PLANES = 18
SPACING = 0.28
"""Inverse depths are counted in planes: even steps far away, and factors of e^SPACING nearby."""
USUAL_PLANE = 5.0


def nearness(planes: Tensor) -> Tensor:
    """Inverse depths, as multiples of the usual one."""
    return (SPACING * planes).sinh() / math.sinh(SPACING * USUAL_PLANE)


class MonocularDepth(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            [nn.Conv2d(3, 16, 4, 2, 1), nn.Conv2d(16, 32, 3, 2, 1), nn.Conv2d(32, 32, 3, 2, 1)]
        )
        self.whole = nn.Sequential(nn.Linear(512, 256), nn.SiLU(), nn.Linear(256, 512))
        self.up = nn.Conv2d(32, 128, 1)
        self.mix, self.out = nn.Conv2d(32, 32, 3, 1, 1), nn.Conv2d(32, 4, 3, 1, 1)
        for parameter in self.out.parameters():
            nn.init.zeros_(parameter)

    def forward(self, pictures: Tensor) -> Tensor:
        """uint8 (N, PICTURE_SIDE, PICTURE_SIDE, 3) → planes (N, DEPTH_SIDE, DEPTH_SIDE)."""
        middle = pictures.permute(0, 3, 1, 2) / 64 - 2
        for layer in self.down[:2]:
            middle = F.silu(layer(middle))
        coarse = F.silu(self.down[2](middle))
        coarse = coarse + self.whole(coarse.flatten(1)).view(coarse.shape)
        mixed = F.silu(self.mix(F.silu(middle + F.pixel_shuffle(self.up(coarse), 2))))
        return USUAL_PLANE * (1 + F.pixel_shuffle(self.out(mixed), 2)[:, 0])
