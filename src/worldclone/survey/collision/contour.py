"""Drawing the edge of the visited area onto the places where a sliding agent was pushed back."""

import numpy as np
import shapely
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree

from worldclone.data.episode import Floats
from worldclone.survey.collision.sdf import LEAST_IMPACT
from worldclone.survey.geometry.polygons import Rings, simplify, untangled

# Lengths are in steps.
SPACING = 0.15
NEIGHBOURS, REACH = 48, 3.0
"""The contacts that may move a point of the outline."""
ALONG = 0.45
"""The width of their weights along the outline. Its tails are long."""
ACROSS = (0.8, 0.5, 0.3, 0.2)
"""The same across it, in each round."""
INERTIA = 0.03
"""The weight of staying, which counts where no contact is near."""
TOLERANCE = 0.04


def onto_contacts(outline: Rings, places: Floats, residuals: Floats) -> Rings:
    """An active contour. Steps that end at `places` (n, 2) have motion `residuals` (n, 2)."""
    sizes = np.linalg.norm(residuals, axis=1)
    if not (hit := sizes > LEAST_IMPACT).any():
        return outline
    # A hard push shows a wall's direction clearly. A soft one may be an error of the poses.
    pushes = residuals[hit] @ (1, 1j) / np.maximum(sizes[hit], 3 * LEAST_IMPACT)
    tree, contacts, rings = KDTree(places[hit]), places[hit] @ (1, 1j), outline
    for across in ACROSS:
        moved = []
        for ring in rings:
            points = _evenly(ring)
            gaps, near = tree.query(points, range(1, NEIGHBOURS + 1), distance_upper_bound=REACH)
            own, near = points @ (1, 1j), near.clip(max=len(contacts) - 1)
            tangents = gaussian_filter1d(own, ALONG / SPACING, order=1, mode="wrap")
            inward = 1j * np.exp(1j * np.angle(tangents))
            offsets = (contacts[near] - own[:, None]) / inward[:, None]
            weights = np.isfinite(gaps) * (pushes[near] / inward[:, None]).real.clip(min=0) ** 2
            weights /= (
                (1 + (offsets.imag / ALONG) ** 2) * (1 + (offsets.real / across) ** 2)
            ) ** 1.5
            own = own + inward * (weights * offsets.real).sum(1) / (weights.sum(1) + INERTIA)
            own = gaussian_filter1d(own, 1, mode="wrap")
            moved.append(np.column_stack([own.real, own.imag]))
        rings = untangled(moved, TOLERANCE) or rings
    return simplify(rings, TOLERANCE) or outline


def _evenly(ring: Floats) -> Floats:
    line = shapely.LinearRing(ring)
    distances = np.linspace(0, line.length, max(8, round(line.length / SPACING)), endpoint=False)
    return shapely.get_coordinates(shapely.line_interpolate_point(line, distances))
