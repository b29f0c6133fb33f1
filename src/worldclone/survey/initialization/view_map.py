"""What the registered frames say of a proposed pose."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from worldclone.data.episode import Floats
from worldclone.survey.geometry.se2 import SE2, Indices, Mask

RANK_VOTES = np.array([-4.0, -3.5, -2.5, -1.3, -0.3, 0.4, 0.8, 1.0])
"""The most that a view can say for a pose, if the map's view there is among the nearest 1/1, 1/2,
1/4, ... of all views. A blank wall resembles much, so matching one proves little."""
NEIGHBOURS = 2
REACH_SIGMAS = 4.0
"""A view from farther away says nothing."""
FLOOR = 0.003
"""A squared distance between descriptors that is too small to tell views apart."""
SLOPE, LEAST_VOTE = 1.3, -2.5
"""Of the vote, against the logarithm of the excess over what is allowed."""


class Views(NamedTuple):
    """Frames' descriptors, and the squared distances by which each is to be judged."""

    features: Floats
    """(N, D)."""
    radii: Floats
    """(N, 7): within these lie 1/2, 1/4, ... of all views."""
    closest: Floats
    """(N,) to the best match in another segment."""

    @staticmethod
    def of(features: Floats, fresh: Mask, matches: Indices) -> "Views":
        count, among = 2 ** (len(RANK_VOTES) + 1), features[fresh]
        others = among[np.linspace(0, len(among) - 1, count).astype(int)]
        ranks = (count >> np.arange(1, len(RANK_VOTES))) - 1
        parts = np.array_split(features, 1 + len(features) // 2048)
        radii = [np.sort((others**2).sum(1) - 2 * part @ others.T)[:, ranks] for part in parts]
        table = np.concatenate(radii) + (features**2).sum(1, keepdims=True)
        closest = table[:, 0].copy()
        distances = np.square(features[matches[:, 0]] - features[matches[:, 1]]).sum(1)
        distances[distances < 1e-9] = np.inf  # a copy of the frame sets no standard
        np.minimum.at(closest, matches.flatten(), distances.repeat(2))
        return Views(features, table, closest)


class ViewMap:
    """Some `frames` of `views`, at their `poses`. The sigmas are those of a match."""

    def __init__(
        self, views: Views, frames: Indices, poses: SE2, sigma: float, heading_sigma: float
    ) -> None:
        self.views, self.frames, self.sigmas = views, frames, (sigma, heading_sigma)
        self.poses, self.rows = poses, np.full(len(views.features), -1)
        self.rows[frames] = np.arange(len(frames))
        self.tree = KDTree(self._points(poses), balanced_tree=False, compact_nodes=False)

    def votes(self, poses: SE2, frames: Indices, allowance: float) -> Floats:
        """(n,) poses for n frames → (n,), at most 1. Where nobody has looked, the vote is 0.

        One of several identical racks looks much like the next, so a fair likeness is not enough.
        The map's view at the pose must be about as like the frame as any view anywhere: from half
        a sigma away, it may have `allowance` times the best match's squared distance.
        """
        gaps, near = self.tree.query(
            self._points(poses), [*range(1, NEIGHBOURS + 1)], distance_upper_bound=REACH_SIGMAS
        )
        seen = np.isfinite(gaps[:, 0])
        near = self.frames[np.where(np.isfinite(gaps), near, near[:, :1])[seen]]
        gaps, frames, features = gaps[seen, 0], frames[seen], self.views.features
        differences = features[near] - features[frames, None]
        distances = np.einsum("nkd,nkd->nk", differences, differences).min(1)
        allowed = allowance * (gaps + 0.5) * (self.views.closest[frames] + FLOOR)
        likeness = (SLOPE * np.log(allowed / (distances + FLOOR))).clip(min=LEAST_VOTE)
        most = RANK_VOTES[(distances[:, None] < self.views.radii[frames]).sum(1)]
        votes = np.zeros(len(seen))
        votes[seen] = np.minimum(likeness, most) * (1 - (gaps / REACH_SIGMAS) ** 2)
        return votes

    def _points(self, poses: SE2) -> Floats:
        parts = poses.position / self.sigmas[0], np.exp(1j * poses.heading) / self.sigmas[1]
        return np.column_stack(parts).view(float)
