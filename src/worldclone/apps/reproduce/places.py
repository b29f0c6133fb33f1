"""Where a film has been, told from its frames alone: the figures for "gets stuck"."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import pairwise_distances_argmin

from worldclone.data.episode import Floats, Frames
from worldclone.data.frames import resize
from worldclone.data.recording import Recording

THUMBNAIL = (8, 8)
ATLAS_VIEWS = 20_000
PLACE_STEPS = 4
"""A place is a square whose side is so many of the walker's steps."""
SETTLED_FRAMES = 3
JUMP_PLACES = 3


@dataclass(frozen=True, eq=False)
class Atlas:
    """True views (N, F), and where each was seen (N, 2), in places."""

    views: Floats
    positions: Floats

    @classmethod
    def of(cls, recording: Recording, place_side: float) -> "Atlas":
        stride = -(-sum(len(actions) + 1 for actions in recording.actions) // ATLAS_VIEWS)
        views, positions = [], []
        for episode in recording:
            assert episode.poses is not None
            views.append(_thumbnails(episode.frames[::stride]))
            positions.append(episode.poses[::stride, :2] / place_side)
        return cls(np.concatenate(views), np.concatenate(positions))

    def locate(self, frames: Frames) -> Floats:
        """(..., H, W, 3) → where the most similar true view was seen, (..., 2)."""
        nearest = pairwise_distances_argmin(_thumbnails(frames), self.views)
        return self.positions[nearest].reshape(*frames.shape[:-3], 2)


def settled(track: Floats) -> NDArray[np.bool_]:
    """(T, 2) → (T,): whether the last few fixes agree. Look-alike walls make single ones stray."""
    near = np.linalg.norm(np.diff(track, axis=0), axis=1) < 1
    runs = np.convolve(near, np.ones(SETTLED_FRAMES - 1))[: len(near)]
    return np.append(False, runs == SETTLED_FRAMES - 1)


def places_visited(track: Floats) -> int:
    """(T, 2) → the distinct places in which the walker was settled."""
    return len(np.unique(np.floor(track[settled(track)]), axis=0))


def jumps(track: Floats) -> int:
    """(T, 2) → how often the walker settled far from where it could have walked since."""
    times = np.flatnonzero(settled(track))
    distances = np.linalg.norm(np.diff(track[times], axis=0), axis=1)
    return int((distances > JUMP_PLACES + np.diff(times) / PLACE_STEPS).sum())


def _thumbnails(frames: Frames) -> Floats:
    return resize(frames, THUMBNAIL).reshape(-1, 3 * THUMBNAIL[0] * THUMBNAIL[1]).astype(np.float32)
