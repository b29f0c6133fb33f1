"""Per-frame networks that cut a frame into upright strips, for frames of any size.

A level camera sees about one surface in a strip, so one small MLP can draw any strip sharply, and
there is no grid of patches to show. A turn only moves the strips sideways.
"""

import math

import torch.nn.functional as F
from einops import rearrange
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from worldclone.models.attention import zeroed
from worldclone.models.cnn import to_unit
from worldclone.models.parts import Config

NARROWEST_STRIP_PIXELS = 2


class StripShape(Config):
    read: PositiveInt
    """The most strips that the encoder reads."""
    channels: PositiveInt
    """The numbers that it keeps of each."""
    width: PositiveInt
    """Of the decoder's residual stream."""
    hidden: PositiveInt
    """The inner width of each gated MLP."""
    blocks: NonNegativeInt
    """The decoder's gated MLPs. The encoder has one."""
    drawn: PositiveInt
    """The most strips that the decoder draws."""
    code: PositiveInt
    """The numbers that describe each."""
    basis: PositiveInt
    """The patterns that each is a sum of."""


class GatedResidual(nn.Module):
    """Pre-norm. It starts as the identity, so the autoencoder starts out nearly linear."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.expand = nn.Linear(width, 2 * hidden)
        self.contract = zeroed(nn.Linear(hidden, width, bias=False))

    def forward(self, values: Tensor) -> Tensor:
        gate, value = self.expand(F.layer_norm(values, values.shape[-1:])).chunk(2, -1)
        return values + self.contract(F.silu(gate) * value)


class StripEncoder(nn.Module):
    def __init__(self, shape: StripShape, size: tuple[int, int], features: int) -> None:
        super().__init__()
        self.count, pixels = _cut(size[1], shape.read)
        self.padding = (0, 0, 0, self.count * pixels - size[1])
        self.layers = nn.Sequential(
            _linear(3 * size[0] * pixels, shape.channels, 2.0),
            nn.SiLU(),
            nn.Flatten(),
            _linear(self.count * shape.channels, features, 1.4),
            GatedResidual(features, shape.hidden),
        )

    def forward(self, frames: Tensor) -> Tensor:
        """uint8 (N, H, W, 3) → (N, features)."""
        strips = rearrange(F.pad(frames, self.padding), "n h (s w) c -> n s (h w c)", s=self.count)
        return self.layers(to_unit(strips))


class StripDecoder(nn.Module):
    def __init__(self, shape: StripShape, size: tuple[int, int], latent: int) -> None:
        super().__init__()
        self.size = size
        count, pixels = _cut(size[1], shape.drawn)
        self.layers = nn.Sequential(
            _linear(latent, shape.width),
            *(GatedResidual(shape.width, shape.hidden) for _ in range(shape.blocks)),
            nn.LayerNorm(shape.width, elementwise_affine=False),
            _linear(shape.width, count * shape.code),
            nn.Unflatten(1, (count, shape.code)),
            _linear(shape.code, shape.basis),
            nn.ReLU(),
            _linear(shape.basis, 3 * size[0] * pixels, 0.1),
        )

    def forward(self, latents: Tensor) -> Tensor:
        """(N, D) → (N, H, W, 3), on the scale of [-1, 1]."""
        frames = rearrange(self.layers(latents), "n s (h w c) -> n h (s w) c", h=self.size[0], c=3)
        return frames[:, :, : self.size[1]].float()


def _cut(width: int, most: int) -> tuple[int, int]:
    """How many strips cover a width, and the pixels across each."""
    pixels = max(NARROWEST_STRIP_PIXELS, math.ceil(width / most))
    return math.ceil(width / pixels), pixels


def _linear(inputs: int, outputs: int, gain: float = 1.0) -> nn.Linear:
    """It scales its input by `gain`. PyTorch's own start would shrink it at every layer."""
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=gain / inputs**0.5)
    nn.init.zeros_(layer.bias)
    return layer
