"""The per-frame encoder and decoder networks, for frames of any size."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from einops import rearrange
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from worldclone.models.attention import zeroed
from worldclone.models.parts import Config


class CnnShape(Config):
    grid: PositiveInt
    """A frame is cut into square patches, at most this many along its longer side."""
    channels: tuple[PositiveInt, ...] = Field(min_length=1)
    """One stage each. Every stage after the first halves the grid."""
    blocks: NonNegativeInt
    """Residual blocks in each stage."""
    hidden: PositiveInt
    """The width of the decoder's MLP."""


class Layout:
    """How frames of one size are cut into patches."""

    def __init__(self, shape: CnnShape, size: tuple[int, int]) -> None:
        self.size = size
        self.patch = math.ceil(max(size) / shape.grid)
        cell = self.patch * 2 ** (len(shape.channels) - 1)
        self.rows, self.columns = (math.ceil(side / cell) for side in size)
        self.padding = (0, 0, 0, self.columns * cell - size[1], 0, self.rows * cell - size[0])


def to_unit(frames: Tensor) -> Tensor:
    """uint8 → floats in [-1, 1]."""
    return frames.float().div_(127.5).sub_(1)


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = zeroed(nn.Conv2d(channels, channels, 3, padding=1))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.second(F.relu(self.first(F.relu(features))))


class FrameEncoder(nn.Module):
    def __init__(self, shape: CnnShape, size: tuple[int, int], width: int) -> None:
        super().__init__()
        self.layout = layout = Layout(shape, size)
        self.stem = nn.Linear(3 * layout.patch**2, shape.channels[0])
        self.stages = nn.Sequential(*(Residual(shape.channels[0]) for _ in range(shape.blocks)))
        for before, after in pairwise(shape.channels):
            self.stages.extend([nn.ReLU(), nn.Conv2d(before, after, 3, stride=2, padding=1)])
            self.stages.extend(Residual(after) for _ in range(shape.blocks))
        self.out = nn.Linear(layout.rows * layout.columns * shape.channels[-1], width)

    def forward(self, frames: Tensor) -> Tensor:
        """uint8 (N, H, W, 3) → (N, width)."""
        patch = self.layout.patch
        frames = F.pad(frames, self.layout.padding)
        patches = rearrange(frames, "n (h p) (w q) c -> n h w (p q c)", p=patch, q=patch)
        # Channels stay last in memory throughout, which is what a CPU convolves fastest.
        features = self.stages(self.stem(to_unit(patches)).permute(0, 3, 1, 2))
        return self.out(F.relu(features).permute(0, 2, 3, 1).flatten(1))


class FrameDecoder(nn.Module):
    def __init__(self, shape: CnnShape, size: tuple[int, int], latent: int) -> None:
        super().__init__()
        self.layout = layout = Layout(shape, size)
        self.mlp = nn.Sequential(
            nn.Linear(latent, shape.hidden),
            nn.SiLU(),
            nn.Linear(shape.hidden, shape.hidden),
            nn.SiLU(),
            nn.Linear(shape.hidden, layout.rows * layout.columns * shape.channels[-1]),
        )
        self.stages = nn.Sequential(*(Residual(shape.channels[-1]) for _ in range(shape.blocks)))
        for before, after in pairwise(reversed(shape.channels)):
            self.stages.extend([nn.ReLU(), nn.ConvTranspose2d(before, after, 4, 2, padding=1)])
            self.stages.extend(Residual(after) for _ in range(shape.blocks))
        self.out = nn.Linear(shape.channels[0], 3 * layout.patch**2)

    def forward(self, latents: Tensor) -> Tensor:
        """(N, D) → (N, H, W, 3), on the scale of [-1, 1]."""
        layout = self.layout
        features = self.mlp(latents).view(len(latents), layout.rows, layout.columns, -1)
        features = self.stages(features.permute(0, 3, 1, 2))
        patches = self.out(F.relu(features).permute(0, 2, 3, 1))
        frames = rearrange(patches, "n h w (p q c) -> n (h p) (w q) c", p=layout.patch, c=3)
        return frames[:, : layout.size[0], : layout.size[1]].to(torch.float32)
