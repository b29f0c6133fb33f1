"""Loop closures: two matches between the same two segments."""

import numpy as np

from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import Indices

LOOPS = 30_000
FEWEST_LOOPS = 20
SHORTEST_LOOP_STEPS = 8


def find_loops(odometry: Odometry, matches: Indices) -> Indices:
    """(n, 4): frames i and j match, and so do i' and j' of the same two segments."""
    pair = odometry.segment[matches[:, 0]] * len(odometry.starts) + odometry.segment[matches[:, 1]]
    order = np.argsort(pair, kind="stable")
    matches, pair = matches[order], pair[order]
    found = []
    for gap in (1, 2, 3, 5, 8, 13, 21, 34):
        first = np.flatnonzero(pair[gap:] == pair[:-gap])
        loops = np.hstack([matches[first], matches[first + gap]])
        found.append(loops[np.abs(loops[:, 2:] - loops[:, :2]).sum(1) >= SHORTEST_LOOP_STEPS])
    loops = np.concatenate(found)
    return loops[:: -(-len(loops) // LOOPS) or 1]
