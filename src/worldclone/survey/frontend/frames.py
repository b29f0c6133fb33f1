"""The frames that the survey works on: every one small, and as many as fit in full."""

from dataclasses import dataclass

import torch
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.survey.geometry.se2 import Indices, Mask


@dataclass(frozen=True)
class FrameCache:
    """N frames, segment after segment."""

    small: Tensor
    """uint8 (N, 3, s, s)."""
    actions: Indices
    """(N,) the action into each frame; -1 where a segment starts."""
    changes: Floats
    """(N,) from the frame before."""
    kept: Indices
    """(n,) the frames that `frames` holds."""
    frames: Tensor
    """uint8 (n, H, W, 3)."""
    poses: Floats | None
    """(N, 3), for the oracle alone."""

    def part(self, chosen: Mask) -> "FrameCache":
        """Some whole segments, by their frames (N,)."""
        held = chosen[self.kept]
        kept, frames = (chosen.cumsum() - 1)[self.kept[held]], self.frames[torch.from_numpy(held)]
        small, poses = self.small[torch.from_numpy(chosen)], self.poses
        poses = None if poses is None else poses[chosen]
        return FrameCache(small, self.actions[chosen], self.changes[chosen], kept, frames, poses)
