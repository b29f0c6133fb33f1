"""Which steps left the picture unchanged."""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks

from worldclone.data.episode import Floats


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
