"""Rough paths through the keyframes that look like the frames of a clip."""

import numba
import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.survey.geometry.se2 import SE2, Complex, Indices, Mask, wrap
from worldclone.survey.localization.database import KeyframeDatabase

VIEWS = 32
"""For each frame."""
LONGEST_GAP = 15
"""The frames that a sequence may pass over, as showing nothing of use."""
BREAK = 8.0
"""What it costs to go on anywhere, in about twice the frames that it must gain."""
NEW_VIEW = 0.15
"""A smaller change of features counts for less: an agent that is stuck learns nothing new."""
LONE_VIEW = 0.1
"""The worth of a frame whose aliases all lie apart, against 1 more where they all agree."""
SAME_RADIANS = 0.3


def match_sequences(
    features: Tensor, database: KeyframeDatabase, free: SE2, count: int
) -> tuple[SE2, Floats]:
    """Poses (K, C) on up to `count` distinct sequences, and how firmly each rests on a view.

    `free` (C,) is the clip as it would have gone with no wall in its way.
    """
    distances = torch.cdist(features, database.features)
    nearest = distances.topk(min(VIEWS, distances.shape[1]), largest=False)
    squares, views = (
        nearest.values.cpu().numpy() ** 2,
        SE2.from_array(database.poses[nearest.indices.cpu().numpy()]),
    )
    changes = features.diff(dim=0).norm(dim=1).cpu().numpy()
    # A blank wall has aliases everywhere, and so says little for any of them.
    crowds = _alike(views.take(np.s_[:, None]), views.take(np.s_[..., None]), database.noise).mean(
        2
    )
    news = np.append(1, changes / NEW_VIEW).clip(0.1, 1)[:, None]
    worth = news * (LONE_VIEW + crowds.max(1, keepdims=True))
    rewards = worth * (3 - (squares + 1e-3) / (squares[:, :1] + 1e-3) / 2).clip(min=0.5)

    tables: list[Floats] = []
    anchors, times = [], np.arange(len(features))
    while len(tables) < count and rewards.max() > 0:
        chosen = _viterbi(*views, *free, rewards, database.noise)
        known = np.flatnonzero(chosen >= 0)
        seen = views.take((known, chosen[known]))
        heading = np.interp(times, known, np.unwrap(seen.heading - free.heading[known]))
        sequence = SE2(np.asarray(np.interp(times, known, seen.position)), heading + free.heading)
        rewards = np.where(
            _alike(views, sequence.take(np.s_[:, None]), database.noise), -np.inf, rewards
        )
        tables.append(sequence.to_array())
        anchors.append((chosen >= 0) * crowds[times, chosen] ** 2)
    return SE2.from_array(np.stack(tables)), np.stack(anchors)


def _alike(one: SE2, other: SE2, noise: float) -> Mask:
    near = np.abs(one.position - other.position) < 3 * noise
    return near & (np.abs(wrap(one.heading - other.heading)) < SAME_RADIANS)


@numba.njit(cache=True, nogil=True)
def _viterbi(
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
