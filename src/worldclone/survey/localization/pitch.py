"""The pitch of a clip's frames. Actions give all but the first, and similar keyframes vote."""

import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Actions, Floats
from worldclone.models.pitch import PitchControl

VOTERS, RIVALS = 8, 3
GRAIN, SIGMA = 0.02, 0.06
"""In radians: between two starts that are tried, and between two views that look alike."""
STRAY = 0.05
"""The share of the votes that say nothing."""


class PitchEstimator:
    def __init__(self, control: PitchControl, features: Tensor, pitches: Floats) -> None:
        """From the keyframes' features (n, D) and pitches (n,)."""
        self.control, self.features, self.pitches = control, features, pitches
        self.starts = pitches[np.unique((pitches / GRAIN).round(), return_index=True)[1]]

    def ranked(self, features: Tensor, actions: Actions) -> Floats:
        """(C, D), (C-1,) → the likeliest pitches (K, C, 1), best first."""
        courses, scores = self._scored(features, actions)
        order = np.argsort(-scores[-1], kind="stable")
        gaps = np.abs(courses[:, order, None] - courses[:, None, order]).mean(0)
        return courses.T[order[~np.tril(gaps < SIGMA, -1).any(1)][:RIVALS], :, None]

    def causal(self, features: Tensor, actions: Actions) -> Floats:
        """(C, 1), of which none depends on a later frame."""
        courses, scores = self._scored(features, actions)
        return np.take_along_axis(courses, scores.argmax(1, keepdims=True), 1)

    def _scored(self, features: Tensor, actions: Actions) -> tuple[Floats, Floats]:
        """The pitches (C, K) from each start, and their scores by the frames so far."""
        courses = self.control.courses(self.starts, self.control.commanded(actions))
        voters = min(VOTERS, len(self.pitches))
        nearest = torch.cdist(features, self.features).topk(voters, largest=False).indices
        gaps = (courses[..., None] - self.pitches[nearest.cpu().numpy()][:, None]) / SIGMA
        return courses, np.log(np.exp(-(gaps**2) / 2).mean(2) + STRAY).cumsum(0)
