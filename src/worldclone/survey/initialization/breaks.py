"""Where a segment is not rigid: the agent respawned, or the recording went on elsewhere."""

import numpy as np

from worldclone.data.episode import Floats

MEAN_GAINS = (0.9, 0.97, 0.995), (1.2, 1.0, 0.5)
"""By the step's surprise, what a cut must gain for each vote of the shorter end. An end that merely
prefers a well-walked look-alike gains at most 1."""
UNSURE_VOTES = 2.0
"""A step may be the break if cutting there gains no more than this less than at the best one."""


def find_break(
    votes: Floats, weights: Floats, surprises: Floats, least_gain: float
) -> tuple[int, int] | None:
    """The first and the last frame that a break may lead into, if there is one.

    `votes` (K, n) are those of n frames for K places of their segment. It is broken if its two ends
    find more evidence apart than together. `surprises` (n,) are as `ImageMotion` gives them.
    """
    votes, earlier = votes * weights, weights.cumsum() - weights
    # Being nowhere on the map is always a choice, and has no votes.
    before = np.pad(votes.cumsum(1) - votes, ((0, 1), (0, 0)))
    totals = np.append(votes.sum(1), 0)
    gains = before.max(0) + (totals[:, None] - before).max(0) - totals.max()
    gains *= surprises > MEAN_GAINS[0][0]
    needed = np.interp(surprises, *MEAN_GAINS) * np.minimum(earlier, weights.sum() - earlier)
    if not (gains > needed.clip(min=least_gain)).any():
        return None
    first, last = np.flatnonzero(gains > max(0, gains.max() - UNSURE_VOTES))[[0, -1]]
    return int(first), int(last)
