"""The paper's noise schedule and loss weights (Table 4), and the sampler's random numbers."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from worldclone.models.attention import causal_lags

COSINE_OFFSET = 0.008

# Park and Miller's generator. Its products fit in 64 bits, so every device gives the same draws.
MODULUS = 2**31 - 1
MULTIPLIER = 48271


def alpha_bar(levels: int, shift: float) -> Tensor:
    """(levels,) float64: the shifted cosine schedule. The last level is pure noise."""
    times = torch.arange(levels + 1, dtype=torch.float64) / levels
    curve = torch.cos(math.pi / 2 * (times + COSINE_OFFSET) / (1 + COSINE_OFFSET)).square()
    cosine = curve[1:] / curve[0]
    return shift**2 * cosine / ((shift**2 - 1) * cosine + 1)


def ddim_levels(levels: int, steps: int) -> list[int]:
    """The levels that the sampler visits, from pure noise down."""
    return [levels * step // steps - 1 for step in range(steps, 0, -1)]


def fused_min_snr(snr: Tensor, context_snr: Tensor, clip: float, decay: float) -> Tensor:
    """(B, L), (B, L) → the weight (B, L) of each frame's v-loss.

    Frame t is noised to `snr[:, t]` and sees the frames before it at `context_snr`.
    """
    lags = causal_lags(snr.shape[1], snr.device)
    # A running mean that starts at its first value, written as one matrix.
    shares = (decay ** lags.clamp(min=0)).tril()
    shares[:, 1:] *= 1 - decay
    history = (context_snr.clamp(max=clip) / clip) @ shares.T
    unknown = 1 - decay * F.pad(history, (1, 0))[:, :-1]
    clipped = clip * (1 - unknown * (1 - snr.clamp(max=clip) / clip))
    return clipped / (clip * (1 - unknown * (1 - snr / clip)) + 1)


def seed_streams(seed: int, batch: int, size: int) -> Tensor:
    """(batch, 2, size): random streams that live in a state, so that it can be branched."""
    generator = torch.Generator().manual_seed(seed % 2**63)
    return torch.randint(1, MODULUS, (batch, 2, size), generator=generator)


def draw_normal(streams: Tensor) -> tuple[Tensor, Tensor]:
    """(B, 2, D) → standard normal draws (B, D) by Box and Muller, and the advanced streams."""
    streams = streams * MULTIPLIER % MODULUS
    radius, turn = (streams / MODULUS).unbind(1)
    return (-2 * radius.log()).sqrt() * torch.cos(2 * math.pi * turn), streams
