"""Where an agent with fixed steps may stand: the mean over many plausible sets of obstacles."""

from itertools import islice

import numpy as np
from scipy.ndimage import distance_transform_edt, gaussian_filter1d, label
from scipy.spatial import KDTree

from worldclone.data.episode import Floats
from worldclone.survey.collision.boxes import clearance, sort_evidence
from worldclone.survey.collision.sampler import sample_boxes
from worldclone.survey.collision.sdf import grid_cells
from worldclone.survey.geometry.polygons import spacing

CHAINS = 2
LEAST_ROUNDS, MOST_ROUNDS = 30, 180
CONTACTS_PER_ROUND = 12
"""Few contacts leave the boxes so vague that a long chain gains nothing."""
THINNING = 4
"""Rounds between the samples that are averaged."""
LEAST_MARGIN, MARGIN_SPACINGS = 1.5, 6
"""Ground is wall if it lies both so many steps and so many spacings from all reached points."""
HOUGH_POINTS, HOUGH_ANGLES = 2000, 1500


def mean_clearance(reached: Floats, blocked: Floats, reach: float) -> Floats:
    """Points (n, 2) → a grid (y, x) from -reach to reach that is positive where walking is free."""
    cells, apart = grid_cells(reach), spacing(reached)
    cell = 2 * reach / (cells - 1)
    # Just deep enough to interpolate. Any deeper, and a few odd samples would outvote the rest.
    depth = 2 * cell
    direction = common_direction(reached, blocked)
    evidence = sort_evidence(reached, blocked, max(0.5, 2 * apart, 4 * cell))
    rounds = int(np.clip(len(blocked) / CONTACTS_PER_ROUND, LEAST_ROUNDS, MOST_ROUNDS))
    samples = [
        sample
        for rng in np.random.default_rng(0).spawn(CHAINS)
        for sample in islice(
            sample_boxes(evidence, direction, rounds, rng), rounds // 2, None, THINNING
        )
    ]
    field = sum(clearance(*sample, reach, cells, depth) for sample in samples) / len(samples)

    visited = np.zeros((cells, cells), bool)
    visited[tuple(np.rint((reached[:, ::-1] + reach) / cell).astype(int).T)] = True
    margin = max(LEAST_MARGIN, MARGIN_SPACINGS * apart)
    field = np.minimum(field, margin - cell * distance_transform_edt(~visited)).clip(min=-depth)
    field[[0, -1]] = field[:, [0, -1]] = -depth
    # No step tells how thick a wall is, so slivers of open ground appear behind it.
    parts = label(field > 0)[0]
    return np.where((parts == 0) | np.isin(parts, parts[visited]), field, -depth)


def common_direction(reached: Floats, blocked: Floats) -> float:
    """The angle along and across which the tightest contacts line up best: a Hough transform."""
    if not len(blocked):
        return 0.0
    gaps, nearest = KDTree(reached).query(blocked)
    tight = np.argsort(gaps)[: min(HOUGH_POINTS, 1 + len(gaps) // 3)]
    contacts = (blocked[tight] + reached[nearest[tight]]) @ np.array([0.5, 0.5j])
    width = max(gaps[tight].mean() / 4, 0.01)

    def sharpness(angle: float) -> float:
        offsets = (contacts * np.exp(-1j * angle)).real
        counts = np.bincount(((offsets - offsets.min()) / width).astype(int))
        return float(np.square(gaussian_filter1d(counts * 1.0, 2, mode="constant")).sum())

    angles = np.linspace(-np.pi / 4, np.pi / 4, HOUGH_ANGLES)
    return float(max(angles, key=lambda angle: sharpness(angle) + sharpness(angle + np.pi / 2)))
