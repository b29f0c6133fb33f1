"""Whether the ground is level, and if not its height: from each step's rise, by least squares."""

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, hstack, vstack
from scipy.sparse.linalg import spsolve

from worldclone.data.episode import Floats
from worldclone.survey.geometry.se2 import Complex, Indices
from worldclone.survey.optim.robust import robust_weights

CELL = 1.0
"""In steps."""
LEAST_SIGMA = 0.03
FLATNESS = 1.0
"""The weight of the total variation. Floors are level, and the stairs between them steep."""
ROUNDS = 6
LEAST_RELIEF = 0.6
"""Ground is level if nine tenths of the frames lie within so many steps of height."""
LEAST_AGREEMENT = 0.8
"""The correlation between the heights that two halves of the steps give."""


def fit_heights(
    places: Complex, steps: Indices, ahead: Floats, rises: Floats, sigmas: Floats
) -> Floats | None:
    """The heights of `places` (N,), or None if they are level. The `steps` (n,) lead into some of
    them, each `ahead` by so much, and were measured to rise by `rises` within `sigmas`."""
    basis, borders = _bilinear(places / CELL)
    count, sigmas = basis.shape[1], np.hypot(sigmas, LEAST_SIGMA)
    signs, firsts = np.tile([-1.0, 1.0], len(borders)), 2 * np.arange(len(borders) + 1)
    slopes = csr_array((signs, borders.flatten(), firsts), (len(borders), count + 1))
    # A camera's pitch that is a little off makes every step ahead seem to rise.
    design = csr_array(hstack([basis[steps] - basis[steps - 1], ahead[:, None]]))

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
        heights = basis @ found[:-1]
        return heights - np.median(heights[steps])

    every = np.arange(len(steps))
    heights = solve(every)
    if np.ptp(np.quantile(heights[steps], [0.05, 0.95])) < LEAST_RELIEF:
        return None
    one, other = (solve(half)[steps] for half in np.array_split(every, 2))
    return heights if np.min(np.corrcoef(one, other)) > LEAST_AGREEMENT else None


def _bilinear(places: Complex) -> tuple[csr_array, Indices]:
    """The weights (N, nodes) of a unit grid's nodes, and the pairs (n, 2) that are neighbours."""
    corners = np.floor(places.real) + 1j * np.floor(places.imag)
    corners = corners[:, None] + np.array([0, 1, 1 + 1j, 1j])
    gaps = corners - places[:, None]
    weights = (1 - np.abs(gaps.real)) * (1 - np.abs(gaps.imag))
    nodes = np.unique(corners, return_inverse=True)[1].reshape(corners.shape)
    cells = np.unique(nodes, axis=0)
    sides = np.stack([cells, np.roll(cells, 1, 1)], -1).reshape(-1, 2)
    basis = csr_array((weights.flatten(), nodes.flatten(), 4 * np.arange(len(places) + 1)))
    return basis, np.unique(np.sort(sides, 1), axis=0)
