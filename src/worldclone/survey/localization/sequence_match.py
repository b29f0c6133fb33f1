"""Rough paths through the stored views that look like the frames of a clip."""

import numba
import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.survey.geometry.odometry import Complex, Indices, Mask, Poses, wrap
from worldclone.survey.localization.relocalizer import Bank

VIEWS = 32
"""For each frame."""
LONGEST_GAP = 15
"""The frames that a trail may pass over, as showing nothing of use."""
BREAK = 8.0
"""What it costs to go on anywhere, in about twice the frames that it must gain."""
NEW_VIEW = 0.15
"""A smaller change of features counts for less: a walker that is stuck learns nothing new."""
LONE_VIEW = 0.1
"""The worth of a frame whose look-alikes all lie apart, against 1 more where they all agree."""
SAME_RADIANS = 0.3


def find_trails(features: Tensor, bank: Bank, free: Poses, count: int) -> tuple[Poses, Floats]:
    """Poses (K, C) on up to `count` distinct trails, and how firmly each rests on a view.

    `free` (C,) is the walk as it would have gone with no wall in its way.
    """
    distances = torch.cdist(features, bank.features)
    nearest = distances.topk(min(VIEWS, distances.shape[1]), largest=False)
    squares, views = (
        nearest.values.cpu().numpy() ** 2,
        Poses.of(bank.poses[nearest.indices.cpu().numpy()]),
    )
    changes = features.diff(dim=0).norm(dim=1).cpu().numpy()
    # A blank wall has look-alikes everywhere, and so says little for any of them.
    crowds = _alike(views.at(np.s_[:, None]), views.at(np.s_[..., None]), bank.noise).mean(2)
    news = np.append(1, changes / NEW_VIEW).clip(0.1, 1)[:, None]
    worth = news * (LONE_VIEW + crowds.max(1, keepdims=True))
    rewards = worth * (3 - (squares + 1e-3) / (squares[:, :1] + 1e-3) / 2).clip(min=0.5)

    tables: list[Floats] = []
    anchors, times = [], np.arange(len(features))
    while len(tables) < count and rewards.max() > 0:
        chosen = _best_trail(*views, *free, rewards, bank.noise)
        known = np.flatnonzero(chosen >= 0)
        seen = views.at((known, chosen[known]))
        heading = np.interp(times, known, np.unwrap(seen.heading - free.heading[known]))
        trail = Poses(np.asarray(np.interp(times, known, seen.position)), heading + free.heading)
        rewards = np.where(_alike(views, trail.at(np.s_[:, None]), bank.noise), -np.inf, rewards)
        tables.append(trail.table())
        anchors.append((chosen >= 0) * crowds[times, chosen] ** 2)
    return Poses.of(np.stack(tables)), np.stack(anchors)


def _alike(one: Poses, other: Poses, noise: float) -> Mask:
    near = np.abs(one.position - other.position) < 3 * noise
    return near & (np.abs(wrap(one.heading - other.heading)) < SAME_RADIANS)


@numba.njit(cache=True, nogil=True)
def _best_trail(
    places: Complex, headings: Floats, free: Complex, turned: Floats, rewards: Floats, noise: float
) -> Indices:
    """Of (C, V) views, the one for each frame or -1, by dynamic programming."""
    frames, views = rewards.shape
    offsets = np.exp(1j * (headings - turned.reshape(-1, 1)))
    scores, before = rewards.copy(), np.full((frames, views), -1)
    for t in range(1, frames):
        best = np.argmax(scores[:t])
        for k in range(views):
            gain, link = (
                max(0.0, scores.flat[best] - BREAK),
                best if scores.flat[best] > BREAK else -1,
            )
            for s in range(max(0, t - LONGEST_GAP), t):
                half = (free[t] - free[s]) / 2
                for j in range(views):
                    turn = 1 - (offsets[t, k] * offsets[s, j].conjugate()).real
                    score = scores[s, j] - turn / (0.1 + 0.02 * (t - s)) ** 2
                    if score > gain:
                        # What walls leave of a move ends in the circle that has it for diameter.
                        beyond = abs(places[t, k] - places[s, j] - offsets[s, j] * half) - abs(half)
                        score -= (max(0.0, beyond) / (2 * noise)) ** 2
                        if score > gain:
                            gain, link = score, s * views + j
            scores[t, k], before[t, k] = rewards[t, k] + gain, link
    chosen, node = np.full(frames, -1), np.argmax(scores)
    while node >= 0:
        chosen[node // views] = node % views
        node = before.flat[node]
    return chosen
