"""Short descriptions of frames, by which similar views find each other."""

import torch
from torch import Tensor, nn

from worldclone.models.devices import average_pool

THUMBNAIL_SIDE = 16
FEATURES = 32
WHITENING = 0.25
"""0 leaves the components as they are and 0.5 evens them out. Left alone, the colour
of the nearest wall would drown the layout of the view."""


def thumbnails(frames: Tensor) -> Tensor:
    """uint8 (N, H, W, 3) → float (N, 3, s, s), from 0 to 255."""
    return average_pool(frames.permute(0, 3, 1, 2).float(), THUMBNAIL_SIDE, THUMBNAIL_SIDE)


def changes(small: Tensor) -> Tensor:
    """Thumbnails (N, 3, s, s) → (N-1,): how much each differs from the last, in grey levels."""
    return small.diff(dim=0).square().mean((1, 2, 3)).sqrt()


class Features(nn.Module):
    """The directions in which thumbnails differ much between places and little within a step.

    A fine floor pattern changes with every step, and so is left out. Unrelated frames lie about
    1 apart.
    """

    mean: Tensor
    basis: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(3 * THUMBNAIL_SIDE**2))
        self.register_buffer("basis", torch.zeros(3 * THUMBNAIL_SIDE**2, FEATURES))

    def fit(self, before: Tensor, after: Tensor) -> None:
        """From thumbnails of the same agent a small move apart."""
        flat, change = before.flatten(1).double(), (after.double() - before).flatten(1)
        mean = flat.mean(0)
        flat = flat - mean
        noise = change.T @ change / len(change)
        noise += (noise.diag().mean() + 1) * torch.eye(len(noise))
        calm = torch.linalg.inv(torch.linalg.cholesky(noise))
        variances, axes = torch.linalg.eigh(calm @ (flat.T @ flat / len(flat)) @ calm.T)
        variances = variances[-FEATURES:].clamp(min=1e-3)
        gains = variances**-WHITENING
        self.mean.copy_(mean)
        self.basis.copy_(calm.T @ axes[:, -FEATURES:] * gains / (2 * variances @ gains**2).sqrt())

    def forward(self, small: Tensor) -> Tensor:
        """Thumbnails → (N, FEATURES)."""
        parts = [(part.flatten(1) - self.mean) @ self.basis for part in small.split(4096)]
        return torch.cat(parts)
