"""The keyframes that propose poses, and the error that a right pose should have."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from worldclone.data.episode import Floats


class KeyframeDatabase(NamedTuple):
    features: Tensor  # (n, D)
    poses: Floats  # (n, 3)
    noise: float
    """The usual distance between two views that look alike, in steps."""


class ErrorBaseline(NamedTuple):
    """The renderer's median squared error on training frames."""

    plain: float
    per_contrast: float
    """As a share of the frame's own variance: a busy picture is harder to draw."""

    def error(self, frames: Tensor) -> float:
        return float(np.median(self.errors(frames)))

    def errors(self, frames: Tensor) -> Floats:
        return np.maximum(self.plain, self.per_contrast * contrast(frames))


def contrast(frames: Tensor) -> Floats:
    """uint8 (N, H, W, 3) → (N,): each frame's variance, on a scale of -1 to 1."""
    return (frames[:, ::4, ::4] / 127.5).var((1, 2), correction=0).mean(1).cpu().numpy()
