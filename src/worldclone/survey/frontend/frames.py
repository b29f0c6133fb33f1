"""The frames that the survey works on: every one as a thumbnail, and keyframes at full size."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Actions, Floats
from worldclone.models.actions import ActionVectors
from worldclone.models.commands import vector_terms
from worldclone.models.pitch import PitchControl
from worldclone.models.scene.overlay import Overlay
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import Indices, Mask

PER_FRAME = "small", "actions", "changes", "sources", "poses", "vectors", "height_pitch", "pitches"


@dataclass(frozen=True)
class FrameCache:
    """N frames, segment after segment."""

    small: Tensor
    """uint8 (N, 3, s, s)."""
    actions: Indices
    """(N,) the action into each frame; -1 where a segment starts."""
    action_count: int
    changes: Floats
    """(N,) from the frame before."""
    sources: Indices
    """(N, 2): each frame's episode in the training set, and its number in that episode."""
    poses: Floats | None = None
    """(N, 3), for the oracle alone."""
    overlay: Overlay | None = None
    """What is fixed to the lens. It is erased from the thumbnails and the keyframes."""
    space: ActionVectors | None = None
    vectors: Floats | None = None
    """(N, K) continuous actions, which all count as action 0."""
    height_pitch: Floats | None = None
    """(N, 2), for the oracle alone."""
    aspect: float = 1.0
    """The frames' height over their width."""
    pitch_control: PitchControl | None = None
    pitches: Floats | None = None
    """(N,), if actions look up and down. Both are still to be multiplied by a `pitch_scale`."""
    kept: Indices = field(default_factory=lambda: np.zeros(0, np.int64))
    """(n,) the frames that are keyframes. They are chosen once there is a first map."""
    frames: Tensor = field(default_factory=lambda: torch.zeros(0, 0, 0, 3, dtype=torch.uint8))
    """uint8 (n, H, W, 3), on the device that maps."""

    @property
    def taken(self) -> Actions:
        """The actions, as indices or as vectors."""
        return self.actions if self.vectors is None else self.vectors

    def looks(self) -> Floats:
        """(N,) the change of pitch that each action asks for."""
        if self.pitch_control is None:
            return np.zeros(len(self.actions))
        return self.pitch_control.commanded(self.taken) * (self.actions >= 0)

    @property
    def terms(self) -> Floats | None:
        if self.space is None:
            return None
        return vector_terms(torch.from_numpy(self.vectors).double(), self.space).numpy()

    def odometry(self, moved: Mask) -> Odometry:
        return Odometry(self.actions, moved & (self.actions >= 0), self.action_count, self.terms)

    def rejoined(self) -> "FrameCache":
        """With the segments that follow each other in an episode as one."""
        return self.part((self.sources != np.roll(self.sources, 1, 0)).any(1))

    def part(self, chosen: Mask) -> "FrameCache":
        """Some whole segments, by their frames (N,), without keyframes."""
        rows = {name: x[chosen] for name in PER_FRAME if (x := getattr(self, name)) is not None}
        return replace(self, **rows, kept=self.kept[:0], frames=self.frames[:0].clone())
