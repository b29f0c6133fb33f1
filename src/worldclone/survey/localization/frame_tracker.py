"""Tracking: each frame is aligned from where the dynamics expect it."""

import numpy as np
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.survey.localization.relocalizer import Relocalizer
from worldclone.survey.photometric.linearize import strip_factors

PREVIEW_PIXELS = (16, 32)
STENCILS = (0.03, 0.015)
"""The width of each round's, in radians."""
FALLBACK_PENALTY = 1.5
"""Another guess replaces the first if its error is this many times lower."""


class FrameTracker:
    def __init__(self, relocalizer: Relocalizer) -> None:
        self.preview, self.usual = relocalizer.renderer.preview(*PREVIEW_PIXELS), relocalizer.usual
        self.units = np.array([relocalizer.scales.depth] * 2 + [1])
        """Changes of the pose that look as large as a turn by a radian."""

    def track(self, frames: Tensor, guesses: Floats, sigmas: Floats) -> tuple[Floats, Floats]:
        """Frames (B, H, W, 3) and guesses (B, K, 3), the likeliest first, each good to `sigmas`
        (3,) → poses (B, 3), and their errors (B,) as multiples of the usual."""
        target, rows = self.preview.of(frames), np.arange(len(frames))
        errors = self._errors(target, guesses)
        picks = np.column_stack([errors[:, 0] / FALLBACK_PENALTY, errors[:, 1:]]).argmin(1)
        poses = prior = guesses[rows, picks]
        for radians in STENCILS:
            deltas = np.tile(radians * self.units, (len(poses), 1))
            strips, _ = strip_factors(self.preview, target, poses, deltas)
            information = strips.information.sum(1) + np.diag(sigmas**-2)
            rhs = strips.rhs.sum(1) + (prior - poses) / sigmas**2
            poses = poses + np.linalg.solve(information, rhs[..., None])[..., 0]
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
