"""Whether the ground is level, and if not its height: from each step's rise, by least squares."""

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, hstack, vstack
from scipy.sparse.linalg import spsolve

from worldclone.data.episode import Floats
from worldclone.survey.geometry.se2 import Complex, Indices
from worldclone.survey.optim.robust import robust_weights

CELL = 0.7
"""In steps."""
LEAST_SIGMA = 0.03
FLATNESS = 1.5
"""The weight of the total variation. Floors are level, and the stairs between them steep."""
ROUNDS = 6
LEAST_RELIEF = 0.3
"""Ground is level if nine tenths of the frames lie within so many steps of height."""
LEAST_AGREEMENT = 0.8
"""The correlation between the heights that two halves of the steps give."""


def fit_heights(
    places: Complex, steps: Indices, ahead: Floats, rises: Floats, sigmas: Floats
) -> Floats | None:
    """The heights of `places` (N,), or None if they are level. The `steps` (n,) lead into some of
    them, each `ahead` by so much, and were measured to rise by `rises` within `sigmas`."""
    _, cells = np.unique((places / CELL).round(), return_inverse=True)
    moves = np.column_stack([cells[:-1], cells[1:]])[steps - 1]
    borders = np.unique(np.sort(moves[moves[:, 0] != moves[:, 1]], 1), axis=0)
    count, sigmas = cells.max() + 1, np.hypot(sigmas, LEAST_SIGMA)
    slopes = _differences(borders, count + 1)
    # A camera's pitch that is a little off makes every step ahead seem to rise.
    design = csr_array(hstack([_differences(moves, count), ahead[:, None]]))

    def solve(chosen: Indices) -> Floats:
        rows = csr_array(vstack([design[chosen], slopes]))
        targets = np.append(rises[chosen], np.zeros(len(borders)))
        weights = np.append(sigmas[chosen] ** -2, np.full(len(borders), FLATNESS / CELL))
        for _ in range(ROUNDS):
            weighted = rows.T @ diags_array(weights)
            found = spsolve(weighted @ rows + 1e-3 * eye_array(count + 1), weighted @ targets)
            misses, jumps = np.split(np.abs(rows @ found - targets), [len(chosen)])
            trust = robust_weights(misses, 6 * sigmas[chosen]) / sigmas[chosen] ** 2
            weights = np.append(trust, FLATNESS / LEAST_SIGMA / (jumps + LEAST_SIGMA))
        return found[cells] - np.median(found[cells[steps]])

    every = np.arange(len(steps))
    heights = solve(every)
    if np.ptp(np.quantile(heights[steps], [0.05, 0.95])) < LEAST_RELIEF:
        return None
    halves = [solve(half)[steps] for half in np.array_split(every, 2)]
    return heights if np.corrcoef(*halves)[0, 1] > LEAST_AGREEMENT else None


def _differences(pairs: Indices, count: int) -> csr_array:
    signs, rows = np.tile([-1.0, 1.0], len(pairs)), 2 * np.arange(len(pairs) + 1)
    return csr_array((signs, pairs.flatten(), rows), (len(pairs), count))
