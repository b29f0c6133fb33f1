"""The pitch of a clip's frames. Actions give all but the first, and similar keyframes vote."""

import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Actions, Floats
from worldclone.models.pitch import PitchControl

VOTERS = 8
GRAIN, SIGMA = 0.02, 0.06
"""In radians: between two starts that are tried, and between two views that look alike."""
STRAY = 0.05
"""The share of the votes that say nothing."""


class PitchEstimator:
    def __init__(self, control: PitchControl, features: Tensor, pitches: Floats) -> None:
        """From the keyframes' features (n, D) and pitches (n,)."""
        self.control, self.features, self.pitches = control, features, pitches
        self.starts = pitches[np.unique((pitches / GRAIN).round(), return_index=True)[1]]

    def estimate(self, features: Tensor, actions: Actions, causal: bool) -> Floats:
        """(C, D), (C-1,) → (C, 1). If `causal`, no frame's depends on a later frame."""
        courses = self.control.courses(self.starts, self.control.commanded(actions))
        voters = min(VOTERS, len(self.pitches))
        nearest = torch.cdist(features, self.features).topk(voters, largest=False).indices
        gaps = (courses[..., None] - self.pitches[nearest.cpu().numpy()][:, None]) / SIGMA
        chosen = np.log(np.exp(-(gaps**2) / 2).mean(2) + STRAY).cumsum(0).argmax(1)
        return courses[np.arange(len(courses)), chosen if causal else chosen[-1], None]
