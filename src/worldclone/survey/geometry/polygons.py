"""Outlines of areas on the ground: rings of corners (n, 2) with the area on their left."""

from collections.abc import Callable
from typing import Any

import numpy as np
import shapely
from contourpy import contour_generator
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from worldclone.data.episode import Floats

Rings = list[NDArray[Any]]
Veto = Callable[[Floats, Floats], bool]
"""Whether one stretch of outline may give way to another with the same ends."""

CELLS = 384
"""Across the grid on which an outline is first traced."""


def spacing(points: Floats) -> float:
    """About the distance between neighbours, were the points (n, 2) evenly spread."""
    some = points[:: 1 + len(points) // 2000]
    count = min(64, len(points))
    return float(np.median(KDTree(points).query(some, [count])[0]) * np.sqrt(np.pi / count))


def visited_area(reached: Floats, blocked: Floats) -> Rings:
    """Where a reached point (n, 2) is close, and nearer than any blocked one. In steps."""
    margin = max(1.0, 4 * spacing(reached))
    low, high = reached.min(0) - 2 * margin, reached.max(0) + 2 * margin
    cell = (high - low).max() / CELLS
    x, y = (np.arange(a - 4 * cell, b + 5 * cell, cell) for a, b in zip(low, high, strict=True))
    grid = np.stack(np.meshgrid(x, y), -1)
    bound = 2 * margin + 3 * cell
    to_reached, to_refused = (
        KDTree(points).query(grid, distance_upper_bound=bound)[0].clip(max=bound)
        for points in (reached, blocked)
    )
    field = np.minimum((to_refused - to_reached) / 2, max(margin, 1.5 * cell) - to_reached)
    lines = contour_generator(x, y, gaussian_filter(field, 1.0)).lines(0.0)
    rings = [np.asarray(line)[:-1] for line in lines if len(line) > 3]
    return [ring for ring in rings if not _is_gap(ring, blocked, margin)]


def _is_gap(ring: Floats, blocked: Floats, margin: float) -> bool:
    """A small hole that blocked hardly anyone is open ground that nobody happened to cross."""
    if not -((4 * margin) ** 2) < signed_area(ring) < 0:
        return False
    return shapely.contains_xy(shapely.Polygon(ring), blocked).sum() < 3


def as_area(rings: Rings) -> shapely.Geometry:
    area = shapely.Polygon()
    for ring in sorted(rings, key=lambda ring: -abs(signed_area(ring))):
        inside = shapely.make_valid(shapely.Polygon(ring), method="structure", keep_collapsed=False)
        area = area.union(inside) if signed_area(ring) > 0 else area.difference(inside)
    return area


def untangled(rings: Rings, radius: float) -> Rings:
    """Without crossings, specks, and short spikes too narrow for a disc of `radius`."""
    mitre: dict[str, Any] = {"join_style": "mitre", "mitre_limit": 1.5}
    area, hair = as_area(rings), radius / 100
    roomy = area.buffer(-radius, **mitre).buffer(radius + hair, **mitre)
    narrow = shapely.get_parts(area.difference(roomy))
    mouths = shapely.intersection(shapely.buffer(narrow, hair), roomy)
    # A passage has two mouths, however narrow it is.
    spikes = (shapely.get_num_geometries(mouths) < 2) & (shapely.area(narrow) < (3 * radius) ** 2)
    parts = shapely.get_parts(area.difference(shapely.union_all(narrow[spikes]).buffer(hair / 2)))
    if shapely.area(parts).max(initial=0) <= 0.98 * shapely.area(parts).sum():
        return rings  # the walls of a passage have crossed, and may yet part again
    largest = shapely.orient_polygons(max(parts, key=shapely.area))
    outer, *holes = (np.array(ring.coords)[:-1] for ring in shapely.get_rings(largest))
    return [outer, *(hole for hole in holes if -signed_area(hole) > (2 * radius) ** 2)]


def wall_direction(rings: Rings) -> float:
    """The angle, within ±45°, that most of the outline runs along or across."""
    edges = np.concatenate([np.roll(ring, -1, 0) - ring for ring in rings]) @ np.array([1, 1j])
    return float(np.angle((np.abs(edges) ** 2 * np.exp(4j * np.angle(edges))).sum()) / 4)


def signed_area(ring: Floats) -> float:
    return float(cross(ring, np.roll(ring, -1, 0)).sum() / 2)


def cross(a: Floats, b: Floats) -> Floats:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def simplify(rings: Rings, tolerance: float, allows: Veto | None = None) -> Rings:
    """Few straight edges and sharp corners, within about `tolerance` of the rings."""
    if allows is None:
        coarse = shapely.simplify([shapely.LinearRing(ring) for ring in rings], tolerance / 3)
        rings = [np.array(ring.coords)[:-1] for ring in coarse]
        rings = [ring for ring in rings if abs(signed_area(ring)) > 4 * tolerance**2]
    return [_reduce(ring, tolerance, allows) for ring in rings]


def _reduce(ring: Floats, tolerance: float, allows: Veto | None) -> Floats:
    """Make the cheapest cut until none is cheap: drop a corner, or drop an edge by extending
    its neighbours until they meet, which restores a corner that was rounded off."""
    vetoed: set[bytes] = set()
    while len(ring) > 3:
        costs, tips = _cuts(ring, tolerance)
        for cut in np.argsort(costs, axis=None)[: (costs <= tolerance).sum()]:
            extends, k = divmod(cut, len(ring))
            before, here, after = ring[np.arange(k - 1, k + 2) % len(ring)]
            old, new = [before, here, after], [before, after]
            if extends:
                old, new = [here, after], [here, tips[k], after]
            if (key := np.array(old + new).tobytes()) in vetoed:
                continue
            if allows is None or allows(np.array(old), np.array(new)):
                break
            vetoed.add(key)
        else:
            break
        ring = np.delete(ring, k, 0)
        if extends:
            ring[k % len(ring)] = tips[k]
    return ring


def _cuts(ring: Floats, tolerance: float) -> tuple[Floats, Floats]:
    """The costs (2, n) of dropping each corner and each edge, and the corners (n, 2) that would
    take the edges' places."""
    leaving = np.roll(ring, -1, 0) - ring
    arriving, beyond = np.roll(leaving, 1, 0), np.roll(leaving, -1, 0)
    chord, length = np.linalg.norm([arriving + leaving, leaving], axis=2).clip(min=1e-12)
    longest = np.maximum(length, np.roll(length, 1))
    # A short spike is judged by its width. A long one may be a thin wall.
    base = np.where(longest < 8 * tolerance, np.maximum(chord, longest), chord)
    bulge = np.abs(cross(arriving, leaving)) / base
    with np.errstate(divide="ignore", invalid="ignore"):
        turn = cross(arriving, beyond)
        forth, back = cross(leaving, beyond) / turn, cross(arriving, leaving) / turn
        growth = forth[:, None] * arriving
        # Half its height: of two cuts, the one that keeps long edges where they are wins.
        tip = np.maximum(np.abs(cross(growth, leaving)) / length / 2, length / 8)
        tip = np.where((forth > -0.5) & (back > -0.5) & np.isfinite(tip), tip, np.inf)
    return np.stack([bulge, tip]), ring + growth
