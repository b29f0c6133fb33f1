"""The terms of the paper's objective (section 5.2), under the paper's names."""

from typing import Literal

import torch
from torch import Tensor

Norm = Literal["l1", "l2"]

# Keeps the gradient of a distance finite where two frames are the same.
MIN_SQUARED_DISTANCE = 1e-6


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean where `mask` holds; 0 if it holds nowhere."""
    return (values * mask).sum() / mask.sum().clamp(min=1)


def reconstruction(drawn: Tensor, true: Tensor, norm: Norm) -> Tensor:
    """(N, ...), (N, ...) → the mean absolute error, or the mean of each frame's RMS error."""
    errors = (drawn - true).flatten(1)
    if norm == "l1":
        return errors.abs().mean()
    return errors.norm(dim=1).mean() / errors.shape[1] ** 0.5


def kl(mean: Tensor, log_variance: Tensor) -> Tensor:
    """(N, D), (N, D) → the KL divergence from the standard normal, in nats a frame."""
    return 0.5 * (mean.square() + log_variance.exp() - 1 - log_variance).sum(-1).mean()


def slowness(points: Tensor, valid: Tensor, adjacent_only: bool = False) -> Tensor:
    """Unit vectors (B, L, P), (B, L) → the mean distance between two frames of one clip."""
    pairs = (valid[:, :, None] & valid[:, None]).triu(1)
    if adjacent_only:
        pairs = pairs.tril(1)
    return masked_mean(_squared_distances(points).clamp(min=MIN_SQUARED_DISTANCE).sqrt(), pairs)


def uniformity(points: Tensor) -> Tensor:
    """Unit vectors (B, L, P), B ≥ 2 → log E exp(−2‖p − q‖²) over frames of different clips."""
    clips, length, _ = points.shape
    kernel = torch.exp(-2 * _squared_distances(points.flatten(0, 1)))
    between = kernel.view(clips, length, clips, length).mean((1, 3))
    return masked_mean(between, ~torch.eye(clips, dtype=torch.bool, device=points.device)).log()


def _squared_distances(points: Tensor) -> Tensor:
    """Unit vectors (..., N, P) → (..., N, N)."""
    return 2 - 2 * points @ points.mT
