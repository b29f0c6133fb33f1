"""Pairs of frames from different segments that look alike, found in N log N time."""

import numpy as np
import torch
from torch import Tensor

from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2, Indices

LEAF_FRAMES = 512
TREES = 4
NEIGHBOURS = 4


def match_frames(features: Tensor, odometry: Odometry) -> Indices:
    """(M, 2): each frame with its nearest frames in other segments, the earlier frame first."""
    first, second = nearest_frames(features, odometry, NEIGHBOURS).T
    keys = np.unique(np.minimum(first, second) * len(odometry) + np.maximum(first, second))
    return np.column_stack(np.divmod(keys, len(odometry)))


def nearest_frames(features: Tensor, odometry: Odometry, count: int) -> Indices:
    """(M, 2): each frame in turn, beside each of up to `count` others, the nearest first."""
    frames = torch.from_numpy(np.flatnonzero(odometry.fresh))
    features, segments = features[frames], torch.from_numpy(odometry.segment)[frames]
    found = [_search_leaves(features, segments, _leaves(features), count) for _ in range(TREES)]
    distances, others = (torch.cat(part, 1) for part in zip(*found, strict=True))
    distances, order = distances.sort(dim=1, stable=True)
    others = others.gather(1, order)
    # Only the best frame of each other segment counts, or one passer-by would fill all the places.
    other_segments = segments[others]
    repeated = (other_segments[:, :, None] == other_segments[:, None]).tril(-1).any(2)
    usable = ~repeated & distances.isfinite()
    own, place = (usable & (usable.cumsum(1) <= count)).nonzero().T
    return torch.stack([frames[own], frames[others[own, place]]], 1).numpy()


def _leaves(features: Tensor) -> Tensor:
    """(leaves, size): halve the frames again and again across a direction in which they spread."""
    count = len(features)
    depth = max(0, int(np.ceil(np.log2(count / LEAF_FRAMES))))
    padded = -(-count // 2**depth) * 2**depth
    groups = torch.randperm(count)[torch.arange(padded) % count][None]
    for _ in range(depth):
        sample = features[groups[:, torch.randint(groups.shape[1], (24,))]]
        sample = sample - sample.mean(1, keepdim=True)
        # One power step from a random pair: near a principal axis, yet different in every tree.
        direction = sample.mT @ (sample @ (sample[:, 0] - sample[:, 1])[..., None])
        order = (features[groups] @ direction)[..., 0].argsort(dim=1, stable=True)
        groups = groups.gather(1, order).view(2 * len(groups), -1)
    return groups


def _search_leaves(
    features: Tensor, segments: Tensor, leaves: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """Each frame's nearest frames of other segments within its leaf: distances and indices."""
    count = min(count, leaves.shape[1])
    distances = torch.empty(len(features), count)
    others = torch.empty(len(features), count, dtype=torch.long)
    for leaf in leaves:
        leaf = leaf.unique()
        own, segment = features[leaf], segments[leaf]
        squares = own.square().sum(1)
        table = torch.addmm(squares + squares[:, None], own, own.T, alpha=-2)
        best = table.masked_fill_(segment == segment[:, None], torch.inf).topk(count, largest=False)
        distances[leaf], others[leaf] = best.values, leaf[best.indices]
    return distances, others


def match_noise(poses: SE2, matches: Indices) -> float:
    """The usual distance between two views that look alike, in steps."""
    gaps = np.abs(np.subtract(*poses.position[matches.T]))
    return float(np.clip(np.quantile(gaps, 0.25), 0.3, 1.5)) if len(gaps) else 1.0
