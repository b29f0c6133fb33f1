"""Pictures with depth, and the motions between pairs of them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import Floats
from worldclone.models.scene.compiled import Values
from worldclone.models.scene.threads import in_threads
from worldclone.survey.geometry.se2 import Indices
from worldclone.survey.two_view.alignment import align
from worldclone.survey.two_view.pixels import MOTION, Optics

JOB_PAIRS = 2048
VAGUE = np.array([2.0, 2.0, 0.5])
"""The error of a motion of which the pictures tell nothing."""
LEAST_ERROR = np.array([0.02, 0.02, 0.002])
SLIP = 0.07
"""What the errors of depth add in any direction, as a share of the stride."""


class Alignments(NamedTuple):
    """Of n pairs, in D of the unknowns of `pixels`."""

    motions: Floats
    """(n, D)."""
    information: Floats
    """(n, D, D)."""
    errors: Floats
    overlaps: Floats

    def covariance(self) -> Floats:
        """(n, 3, 3) of the level motions."""
        slips = SLIP**2 * (self.motions[:, :2] ** 2).sum(1)[:, None, None] * np.diag([1, 1, 0])
        own = np.linalg.inv(self.information[:, :3, :3] + np.diag(VAGUE**-2))
        return own + slips + np.diag(LEAST_ERROR**2)


class DepthViews(NamedTuple):
    pictures: NDArray[np.uint8]
    """(N, PICTURE_SIDE, PICTURE_SIDE, 3)."""
    nearness: Values
    """(N, DEPTH_SIDE, DEPTH_SIDE): inverse depths."""
    pitches: Floats
    """(N,) of the camera."""
    lens: Optics

    def align(self, pairs: Indices, guesses: Floats, sigmas: Floats) -> Alignments:
        """The motions from the first to the second frame of each pair (n, 2), starting at several
        `guesses` (n, K, D). The first is expected to be right within `sigmas` (n, D) or (D,)."""
        count, _, free = guesses.shape
        padded = np.pad(guesses, ((0, 0), (0, 0), (0, MOTION - free)))
        if free < MOTION:
            padded[..., -1] = np.diff(self.pitches[pairs])
        weights = np.zeros((count, MOTION))
        weights[:, :free] = sigmas**-2.0
        motions, figures = np.zeros((count, MOTION)), np.zeros((count, 2))
        information = np.zeros((count, MOTION, MOTION))
        own = np.ascontiguousarray(pairs), padded, weights, motions, information, figures
        shared = self.pictures, self.nearness, self.pitches, self.lens, free
        pieces = (slice(first, first + JOB_PAIRS) for first in range(0, count, JOB_PAIRS))
        jobs = [(*shared, *(each[piece] for each in own)) for piece in pieces]
        in_threads(align, jobs)
        return Alignments(motions[:, :free], information[:, :free, :free], *figures.T)
