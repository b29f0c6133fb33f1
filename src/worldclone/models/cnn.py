"""The per-frame encoder and decoder networks, for frames of any size.

Strided convolutions are written as a patch rearrangement and a matrix product, with channels
last. A CPU trains that form several times faster.
"""

import math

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


def patchify(grid: Tensor, side: int) -> Tensor:
    """(N, H, W, C) → (N, H/side, W/side, side² C)."""
    return rearrange(grid, "n (h p) (w q) c -> n h w (p q c)", p=side, q=side)


def pixel_shuffle(grid: Tensor, side: int) -> Tensor:
    """The inverse of `patchify`."""
    return rearrange(grid, "n h w (p q c) -> n (h p) (w q) c", p=side, q=side)


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = zeroed(nn.Conv2d(channels, channels, 3, padding=1))

    def forward(self, grid: Tensor) -> Tensor:
        """(N, H, W, C) → the same."""
        hidden = self.first(F.relu(grid).permute(0, 3, 1, 2))
        return grid + self.second(F.relu(hidden)).permute(0, 2, 3, 1)


def _residuals(shape: CnnShape, channels: int) -> list[nn.Module]:
    return [Residual(channels) for _ in range(shape.blocks)]


class FrameEncoder(nn.Module):
    def __init__(self, shape: CnnShape, size: tuple[int, int], features: int) -> None:
        super().__init__()
        self.layout = layout = Layout(shape, size)
        inputs = [3 * layout.patch**2, *(4 * channels for channels in shape.channels[:-1])]
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Linear(before, after), *_residuals(shape, after), nn.ReLU())
            for before, after in zip(inputs, shape.channels, strict=True)
        )
        self.mlp = nn.Sequential(
            nn.Linear(layout.rows * layout.columns * shape.channels[-1], features),
            nn.LayerNorm(features),
            nn.ReLU(),
            nn.Linear(features, features),
            nn.ReLU(),
        )

    def forward(self, frames: Tensor) -> Tensor:
        """uint8 (N, H, W, 3) → (N, features)."""
        grid = patchify(F.pad(frames, self.layout.padding), self.layout.patch)
        grid = self.stages[0](to_unit(grid))
        for stage in self.stages[1:]:
            grid = stage(patchify(grid, 2))
        return self.mlp(grid.flatten(1))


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
        outputs = [3 * layout.patch**2, *(4 * channels for channels in shape.channels[:-1])]
        self.stages = nn.ModuleList(
            nn.Sequential(*_residuals(shape, before), nn.ReLU(), nn.Linear(before, after))
            for before, after in zip(shape.channels, outputs, strict=True)
        )

    def forward(self, latents: Tensor) -> Tensor:
        """(N, D) → (N, H, W, 3), on the scale of [-1, 1]."""
        layout = self.layout
        grid = self.mlp(latents).unflatten(1, (layout.rows, layout.columns, -1))
        for stage in self.stages[:0:-1]:
            grid = pixel_shuffle(stage(grid), 2)
        frames = pixel_shuffle(self.stages[0](grid), layout.patch)
        return frames[:, : layout.size[0], : layout.size[1]].float()
