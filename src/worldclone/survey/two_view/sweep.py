"""Plane-sweep stereo: how well each depth explains a pixel, in the frames before and after it."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.monocular_depth import DEPTH_SIDE, PICTURE_SIDE
from worldclone.models.scene.compiled import Values
from worldclone.models.scene.threads import in_threads
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2, Indices
from worldclone.survey.two_view.pixels import (
    LEVELS,
    OUTLIER,
    Optics,
    compiled,
    locate,
    project,
    pyramid,
    ray,
    sample,
    unit,
)

JOB_FRAMES = 128
NEIGHBOURS = np.array([-1, 1, -3, 3])
"""The frames in which a frame's depth is looked for."""
GOOD_MATCH = OUTLIER / 4
"""A difference of colours at which a pixel's cost is ln 2."""


class Neighbourhoods(NamedTuple):
    """n frames, each with P others."""

    sources: Indices
    targets: Indices
    """(n, P)."""
    motions: Floats
    """(n, P, 3) from each target to the source."""
    weights: Floats
    """(n, P)."""

    @staticmethod
    def about(sources: Indices, poses: SE2, odometry: Odometry, trust: Floats) -> "Neighbourhoods":
        """Of frames at `poses` (N,), with so much `trust` (N,) in the step into each."""
        own = sources[:, None]
        targets, doubts = (own + NEIGHBOURS).clip(0, len(trust) - 1), -np.log(trust).cumsum()
        weights = np.exp(-np.abs(doubts[targets] - doubts[own]))
        weights *= (odometry.segment[targets] == odometry.segment[own]) & (targets != own)
        motions = poses.take(targets).inverse().compose(poses.take(own)).to_array()
        return Neighbourhoods(sources, targets, motions, weights)

    def take(self, index: slice) -> "Neighbourhoods":
        frames, others, motions, weights = self
        return Neighbourhoods(frames[index], others[index], motions[index], weights[index])


def cost_volumes(
    pictures: NDArray[np.uint8], pitches: Floats, lens: Optics, near: Neighbourhoods, planes: Floats
) -> Tensor:
    """(n, D, DEPTH_SIDE, DEPTH_SIDE): robust costs of D inverse depths, over small windows."""
    costs = np.empty((len(near.sources), len(planes), DEPTH_SIDE, DEPTH_SIDE), np.float32)
    pieces = [slice(first, first + JOB_FRAMES) for first in range(0, len(costs), JOB_FRAMES)]
    in_threads(_sweep, [(pictures, pitches, lens, planes, *near.take(k), costs[k]) for k in pieces])
    own = torch.from_numpy(costs)
    return own + 3 * F.avg_pool2d(own, 3, 1, 1)


@compiled
def _sweep(
    pictures: NDArray[np.uint8],
    pitches: Floats,
    lens: Optics,
    planes: Floats,
    sources: Indices,
    targets: Indices,
    motions: Floats,
    weights: Floats,
    costs: Values,
) -> None:
    side, span = PICTURE_SIDE, PICTURE_SIDE // DEPTH_SIDE
    source = np.empty((LEVELS, side, side, 3), np.float32)
    target = np.empty_like(source)
    own, other = source[0], target[0]
    sums, counts = np.empty((2, DEPTH_SIDE, DEPTH_SIDE, len(planes)))
    for n in range(len(sources)):
        pyramid(pictures[sources[n]], source)
        sums[:], counts[:] = 0, 0
        for k in range(targets.shape[1]):
            weight = weights[n, k]
            if weight == 0:
                continue
            pyramid(pictures[targets[n, k]], target)
            motion, tilt = motions[n, k], unit(pitches[targets[n, k]])
            turn, source_tilt = unit(motion[2]), unit(pitches[sources[n]])
            for y in range(DEPTH_SIDE):
                for x in range(DEPTH_SIDE):
                    # Each target takes another of the pixels that share a depth.
                    row, column = span * y + k % span, span * x + (k + k // span) % span
                    level, rise = ray(row, column, side, lens, source_tilt)
                    level *= turn
                    for d in range(len(planes)):
                        point = level + planes[d] * complex(motion[0], motion[1])
                        left, up, inverse = project(point, rise, tilt)
                        i, j, t, s = locate(left, up, side, lens)
                        if inverse > 0 and i >= 0:
                            square = 0.0
                            for c in range(3):
                                square += (
                                    sample(other, i, j, c, t, s)[0] - own[row, column, c]
                                ) ** 2
                            sums[y, x, d] += weight * math.sqrt(square)
                            counts[y, x, d] += weight
        for y in range(DEPTH_SIDE):
            for x in range(DEPTH_SIDE):
                # A depth that no target sees is as likely as the others are on average.
                usual = sums[y, x].sum() / (counts[y, x].sum() + 1e-9)
                for d in range(len(planes)):
                    mean = (sums[y, x, d] + 0.05 * usual) / (counts[y, x, d] + 0.05)
                    costs[n, d, y, x] = math.log(1 + mean * mean / (3 * GOOD_MATCH**2))
