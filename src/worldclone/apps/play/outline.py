"""A clone's map as outlines that the page can draw."""

from typing import Any

import numpy as np
import shapely
from contourpy import contour_generator

TOLERANCE_CELLS = 0.8


def outline(chart: Any) -> dict[str, Any] | None:
    """The rings about the free ground, and the turn in radians that sets most walls square."""
    lines: Any = contour_generator(z=np.pad(chart.free, 1).astype(float)).lines(0.5)
    shapes = shapely.simplify([shapely.LineString(line) for line in lines], TOLERANCE_CELLS)
    rings = [(shapely.get_coordinates(s) - 0.5) * chart.cell + chart.origin for s in shapes]
    if not rings:
        return None
    edges = np.concatenate([np.diff(ring @ [1, 1j]) for ring in rings])
    # Four times the angle is the same for all four sides of a room; long walls count most.
    turn = -np.angle((np.abs(edges) ** 2 * np.exp(4j * np.angle(edges))).sum()) / 4
    return {"rings": [ring.round(3).tolist() for ring in rings], "turn": float(turn)}
