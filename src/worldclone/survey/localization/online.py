"""Localisation frame by frame, in which no pose depends on a later frame."""

from collections.abc import Collection
from typing import Protocol

import numpy as np
from torch import Tensor

from worldclone.data.episode import Actions, Floats
from worldclone.models.commands import LAGS
from worldclone.models.scene.renderer import with_pitches
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.localization.relocalizer import Relocalizer
from worldclone.survey.localization.window_tracker import WindowTracker

CHECK_EVERY = 16
"""In frames. So often at most, a tracker that has lost its way relocalises."""
ALIGNMENTS = {1: 0, 3: 0, 7: 0, 15: 3, 45: 2}
"""With fixed steps: the frames at which it relocalises, and the rounds of final alignment."""
MISFITS = 4
"""With momentum, the way is lost after this many frames in a row that do not fit."""


class OnlineTracker(Protocol):
    """Of one clip. Frames are given by their number, in rising order."""

    schedule: Collection[int]
    """It relocalises whenever it has this many frames."""
    pitches: Floats
    """(C, 0 or 1)."""

    def lost(self, t: int) -> bool: ...

    def relocalize(self, t: int) -> Floats:
        """The pose (3,) of frame t, by a search of the whole map."""

    def extend(self, t: int) -> Floats:
        """The pose (3,) of frame t, from those before."""


def track_online(tracker: OnlineTracker, frames: int) -> Floats:
    """The latents."""
    poses = [
        tracker.relocalize(t) if t + 1 in tracker.schedule or tracker.lost(t) else tracker.extend(t)
        for t in range(frames)
    ]
    return with_pitches(SE2.from_array(np.stack(poses)).latents(), tracker.pitches)


class RigidTracker:
    """Dead reckoning from a start, which a search revises."""

    schedule: Collection[int] = ALIGNMENTS

    def __init__(
        self,
        relocalizer: Relocalizer,
        frames: Tensor,
        features: Tensor,
        pitches: Floats,
        local: SE2,
    ) -> None:
        self.relocalizer, self.frames, self.features, self.local = (
            relocalizer,
            frames,
            features,
            local,
        )
        self.pitches = pitches
        self.start: SE2 | None = None
        self.poses = local.to_array()

    def lost(self, t: int) -> bool:
        since, last = t + 1 - max(self.schedule), slice(t - 2, t + 1)
        if since <= 0 or since % CHECK_EVERY:
            return False
        return not self.relocalizer.fits(
            self.frames[last], SE2.from_array(self.poses[last]), self.pitches[last]
        )

    def relocalize(self, t: int) -> Floats:
        known = slice(0 if t + 1 in self.schedule else t + 1 - CHECK_EVERY, t + 1)
        rounds = ALIGNMENTS.get(t + 1, 2)
        clip = self.frames[known], self.features[known], self.local.take(known), self.pitches[known]
        self.start = self.relocalizer.locate(*clip, self.start, rounds)[0].take(slice(1))
        self.poses = self.start.compose(self.local).to_array()
        return self.poses[t]

    def extend(self, t: int) -> Floats:
        return self.poses[t]


class MomentumTracker:
    """Each frame is aligned from where the contact model puts it."""

    schedule: Collection[int] = (1, 7, 15)

    def __init__(
        self,
        window: WindowTracker,
        frames: Tensor,
        features: Tensor,
        pitches: Floats,
        actions: Actions,
    ) -> None:
        self.window, self.frames, self.features, self.actions = window, frames, features, actions
        self.pitches = pitches
        self.misfits, self.path = 0, np.empty((len(frames), 3))
        """The best guess at the past, which later frames revise."""

    def lost(self, t: int) -> bool:
        return self.misfits % CHECK_EVERY == MISFITS

    def relocalize(self, t: int) -> Floats:
        known = slice(max(0, t + 1 - max(self.schedule)), t + 1)
        paths, _ = self.window.locate(
            self.frames[known],
            self.features[known],
            self.pitches[known],
            self.actions[known.start : t],
        )
        self.path[known], self.misfits = paths.to_array()[0], self.misfits + bool(self.misfits)
        return self.path[t].copy()

    def extend(self, t: int) -> Floats:
        known = slice(max(0, t - LAGS), t)
        past = SE2.from_array(self.path[known])
        self.path[t], fits = self.window.extend(
            past, self.actions[known], self.frames[t], self.pitches[t]
        )
        self.misfits = 0 if fits else self.misfits + 1
        return self.path[t].copy()
