"""Tracking: each frame is aligned from where the dynamics expect it."""

import numpy as np
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.survey.localization.relocalizer import Relocalizer
from worldclone.survey.photometric.linearize import strip_factors

PREVIEW_PIXELS = (16, 32)
STENCIL_RADIANS = 0.02
NEAR = 0.4
"""The share of the usual depth for which the stencil is sized. A wider one fails at a wall."""
FALLBACK_PENALTY = 1.5
"""Another guess replaces the first if its error is this many times lower."""


class FrameTracker:
    def __init__(self, relocalizer: Relocalizer) -> None:
        self.preview, self.usual = relocalizer.renderer.preview(*PREVIEW_PIXELS), relocalizer.usual
        self.deltas = STENCIL_RADIANS * np.array([NEAR * relocalizer.scales.depth] * 2 + [1])

    def track(self, frames: Tensor, guesses: Floats, sigmas: Floats) -> tuple[Floats, Floats]:
        """Frames (B, H, W, 3) and guesses (B, K, 3), the likeliest first, each good to `sigmas`
        (3,) → poses (B, 3), and their errors (B,) as multiples of the usual. Any pitch is kept."""
        target, rows = self.preview.of(frames), np.arange(len(frames))
        errors = self._errors(target, guesses)
        picks = np.column_stack([errors[:, 0] / FALLBACK_PENALTY, errors[:, 1:]]).argmin(1)
        prior = guesses[rows, picks]
        strips, _ = strip_factors(self.preview, target, prior, np.tile(self.deltas, (len(rows), 1)))
        information = strips.information.sum(1) + np.diag(sigmas**-2)
        poses = prior.copy()
        poses[:, :3] += np.linalg.solve(information, strips.rhs.sum(1)[..., None])[..., 0]
        before, after = errors[rows, picks], self._errors(target, poses[:, None])[:, 0]
        poses = np.where((after < before)[:, None], poses, prior)
        return poses, np.minimum(before, after) / self.usual.errors(frames)

    def misfits(self, frames: Tensor, poses: Floats) -> Floats:
        """(B, H, W, 3), (B, 3) → the errors (B,) as multiples of the usual."""
        errors = self._errors(self.preview.of(frames), poses[:, None])[:, 0]
        return errors / self.usual.errors(frames)

    def _errors(self, target: Tensor, poses: Floats) -> Floats:
        drawn = self.preview.draw(self.preview.tensor(poses).flatten(0, 1))
        gaps = drawn.unflatten(0, poses.shape[:2]) - target[:, None]
        return gaps.square().mean((2, 3, 4)).cpu().numpy()
