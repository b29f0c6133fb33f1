"""Which steps were blocked. An unchanged picture shows it only as far as the view has detail."""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import Mask

LEAST_DETAIL = 0.1
"""In grey levels, between neighbouring pixels of a thumbnail."""
SELDOM = 0.02


def static_thresholds(changes: Floats) -> list[float]:
    """Rising candidates for the most that a blocked step changes the picture.

    In lossless frames that is nothing. In lossy video the blocked steps form a hump of their own.
    """
    levels = [0.0]
    if (changes > 0).any():
        logs = np.log(changes[changes > 0])
        counts, edges = np.histogram(logs, 96, (np.median(logs) - 7, np.median(logs)))
        density = np.log(gaussian_filter1d(counts + 1.0, 1.5))
        valleys, found = find_peaks(-density, prominence=0.7)
        for valley in valleys[np.argsort(-found["prominences"])[:2]]:
            if counts[:valley].sum() > 0.003 * len(changes):
                levels.append(float(np.exp(edges[valley])))
    return sorted(levels)


def blank_views(small: Tensor, threshold: float) -> Mask:
    """Thumbnails (N, 3, s, s) → (N,) those that show no more than the static threshold's noise."""
    details = [
        np.mean(
            [part.float().diff(dim=k).square().mean((1, 2, 3)).cpu().numpy() for k in (2, 3)], 0
        )
        for part in small.split(4096)
    ]
    return np.concatenate(details) <= max(threshold, LEAST_DETAIL) ** 2


def with_blank_turns(odometry: Odometry, blank: Mask, rough_turns: Floats) -> Odometry:
    """A turn that is never blocked where the view has detail was made before a plain wall too."""
    moved, unchanged = odometry.moved.copy(), ~odometry.fresh
    for action in np.flatnonzero(np.abs(rough_turns) > np.abs(rough_turns).max() / 2):
        own = odometry.actions == action
        # A sideways step passes for a turn. But once blocked, it stays so when it is repeated.
        repeats = own & np.roll(own & unchanged & blank, 1)
        if (own & unchanged & ~blank).sum() <= SELDOM * (own & ~blank).sum() and (
            odometry.moved[repeats].sum() >= np.floor(SELDOM * repeats.sum() + 0.75)
        ):
            moved |= own & blank
    return Odometry(odometry.actions, moved, odometry.action_count)
