"""Looking up and down: each action adds to the camera's pitch, between two limits."""

import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Actions, Floats
from worldclone.models.parts import Config


class PitchControl(Config):
    """In radians above the usual pitch."""

    gains: list[float]
    """What each action adds, or a unit of each part of a vector."""
    low: float
    high: float

    def scaled(self, factor: float) -> "PitchControl":
        gains = [factor * gain for gain in self.gains]
        return PitchControl(gains=gains, low=factor * self.low, high=factor * self.high)

    def step(self, pitch: Tensor, action: Tensor) -> Tensor:
        """(B, 1), and indices (B,) or vectors (B, K) → (B, 1)."""
        gains = torch.tensor(self.gains, device=pitch.device)[:, None]
        added = gains.index_select(0, action) if action.ndim == 1 else action @ gains
        return (pitch + added).clamp(self.low, self.high)

    def commanded(self, actions: Actions) -> Floats:
        """Indices (T,) or vectors (T, K) → (T,): what each would add if there were no limits."""
        return np.array(self.gains)[actions] if actions.ndim == 1 else actions @ self.gains

    def courses(self, starts: Floats, commanded: Floats) -> Floats:
        """First pitches (K,), and what is commanded (T,) → all pitches (T + 1, K)."""
        pitches = [starts]
        for added in commanded:
            pitches.append((pitches[-1] + added).clip(self.low, self.high))
        return np.array(pitches)
