"""Where a film has been, told from its frames alone: the figures for "gets stuck"."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from sklearn.metrics.pairwise import euclidean_distances

from worldclone.data.episode import Floats, Frames
from worldclone.data.frames import resize
from worldclone.data.recording import Recording

THUMBNAIL = (8, 8)
ATLAS_VIEWS = 20_000
PLACE_STEPS = 4
"""A place is a square whose side is so many of the walker's steps."""
NEIGHBOURHOOD = 1.5  # places: the eight around
# A frame costs the logarithm of its mean squared difference from a place's nearest view.
NOISE_FLOOR = 25.0  # grey levels squared
MOVE_COST, JUMP_COST = 1.5, 12.0
JUMP_PLACES = 3

Places = NDArray[np.int64]
"""(N, 2): the column and row of each."""


@dataclass(frozen=True, eq=False)
class Atlas:
    """True views (N, F), in the order of the places (N, 2) where they were seen."""

    views: Floats
    places: Places

    @classmethod
    def of(cls, recording: Recording, place_side: float) -> "Atlas":
        stride = -(-sum(len(actions) + 1 for actions in recording.actions) // ATLAS_VIEWS)
        views, positions = [], []
        for episode in recording:
            assert episode.poses is not None
            views.append(_thumbnails(episode.frames[::stride]))
            positions.append(episode.poses[::stride, :2])
        places = places_of(np.concatenate(positions), place_side)
        order = np.lexsort(places.T[::-1])
        return cls(np.concatenate(views)[order], places[order])


class Tracker:
    """The likeliest path of one film through the places, by Viterbi's algorithm.

    One frame of a bare wall could be anywhere, so a path pays for each move, and more for a jump.
    Only the last two chunks are open to revision, which bounds the memory.
    """

    def __init__(self, atlas: Atlas) -> None:
        self._views = atlas.views
        self._places, self._firsts = np.unique(atlas.places, axis=0, return_index=True)
        distances, near = KDTree(self._places).query(self._places, 9)
        self._near = near.clip(max=len(self._places) - 1)
        self._move_costs = np.where(distances < NEIGHBOURHOOD, MOVE_COST * distances, np.inf)
        self._costs = np.zeros(len(self._places))
        self._open: list[NDArray[np.int64]] = []
        self._path: list[int] = []

    def add(self, frames: Frames) -> None:
        """(N, H, W, 3): the next chunk."""
        squares = euclidean_distances(_thumbnails(frames), self._views, squared=True)
        nearest = np.minimum.reduceat(squares, self._firsts, axis=1) / self._views.shape[1]
        rows, origins = np.arange(len(self._places)), []
        for frame_costs in np.log(nearest + NOISE_FLOOR):
            options = self._costs[self._near] + self._move_costs
            best, leader = options.argmin(1), self._costs.argmin()
            walked, jumped = options[rows, best], self._costs[leader] + JUMP_COST
            origins.append(np.where(walked <= jumped, self._near[rows, best], leader))
            self._costs = np.minimum(walked, jumped) + frame_costs
        place, path = int(self._costs.argmin()), []
        for origin in reversed(self._open + origins):
            path.append(place)
            place = int(origin[place])
        self._path[len(self._path) - len(self._open) :] = reversed(path)
        self._open = origins

    @property
    def path(self) -> Places:
        return self._places[self._path]


def places_of(positions: Floats, place_side: float) -> Places:
    return np.floor(positions / place_side).astype(np.int64)


def places_visited(path: Places) -> int:
    return len(np.unique(path, axis=0))


def jumps(path: Places) -> int:
    return int((np.linalg.norm(np.diff(path, axis=0), axis=1) > JUMP_PLACES).sum())


def _thumbnails(frames: Frames) -> Floats:
    return resize(frames, THUMBNAIL).reshape(len(frames), -1).astype(np.float32)
