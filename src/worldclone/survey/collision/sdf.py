"""Where a sliding agent may stand, from the points that it reached and those it was kept from."""

import numpy as np
import shapely
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial import KDTree

from worldclone.data.episode import Floats
from worldclone.survey.collision.line_fit import LineFit
from worldclone.survey.geometry.polygons import (
    Veto,
    as_area,
    signed_area,
    simplify,
    spacing,
    visited_area,
)
from worldclone.survey.geometry.se2 import Mask

# Lengths are in steps.
FINEST_CELL = 0.08
MAX_CELLS = 1024
DEPTH = 0.5
"""The field is exact this far from a wall, and constant beyond."""
BUMP = 0.2
"""The width of a local correction."""
DENSE = 0.25
"""Where the reached points lie farther apart, the outline wanders more and the poses are looser."""
TRAVEL = 0.1
"""A shorter step is a turn on the spot, which tells nothing of walls."""
LEAST_IMPACT = 0.1
"""A step that falls this far short has met a wall."""
CROWD = 0.35
"""The radius within which positions are counted, of at most CROWD_POINTS."""
CROWD_POINTS = 50_000


def fit_sdf(reached: Floats, blocked: Floats, reach: float) -> Floats:
    """Points (n, 2) → a grid (y, x) from -reach to reach that is positive where walking is free."""
    points = np.concatenate([reached, blocked])
    free = np.arange(len(points)) < len(reached)
    rings = visited_area(reached, blocked)
    rings = simplify(rings, max(0.2, 0.8 * spacing(reached))) or rings
    rings, softness = LineFit(rings, points, free).fit()
    # Where contacts are few the outline wanders. Keep only the corners that some point calls for.
    sparseness = max(1.0, spacing(reached) / DENSE)
    for slack in (0.06 * sparseness, 0.03 * sparseness):
        rings = simplify(
            simplify(rings, 0.03) or rings, 1.5 * sparseness, _veto(points, free, slack)
        )
        rings, softness = LineFit(rings, points, free).fit()
    area = _round_corners(as_area(rings), points, free)
    cells = grid_cells(reach)
    field = _correct(signed_distance(area, reach, cells), points, free, reach, 4 * softness)
    field[[0, -1]] = field[:, [0, -1]] = -DEPTH
    return field


def grid_cells(reach: float) -> int:
    return min(MAX_CELLS, int(2 * reach / FINEST_CELL) + 2)


def _veto(points: Floats, free: Mask, slack: float) -> Veto:
    """Allows a change of outline that puts no point more than `slack` on the wrong side."""
    tree = shapely.STRtree(shapely.points(points))

    def allows(old: Floats, new: Floats) -> bool:
        triangle = np.concatenate([new, old[-2:0:-1]])
        inside = tree.query(shapely.Polygon(triangle), "contains")
        wrong = inside[free[inside] != (signed_area(triangle) > 0)]
        return bool(shapely.dwithin(shapely.LineString(new), tree.geometries[wrong], slack).all())

    return allows


def _round_corners(area: shapely.Geometry, points: Floats, free: Mask) -> shapely.Geometry:
    """A round agent rounds every jutting corner by its radius. A square one has radius 0."""
    near = KDTree(shapely.get_coordinates(area)).query(points, distance_upper_bound=3)[0] < 3
    points, free = points[near], free[near]

    def rounded(radius: float) -> shapely.Geometry:
        return area.buffer(radius, quad_segs=24).buffer(-radius, quad_segs=24)

    def best(radii: Floats) -> float:
        wrong = np.array([(shapely.contains_xy(rounded(r), points) != free).sum() for r in radii])
        return float(np.median(radii[wrong == wrong.min()]))

    rough = best(np.append(0, np.geomspace(0.1, 4, 20)))
    return rounded(best(rough * np.linspace(0.85, 1.15, 21)))


def signed_distance(area: shapely.Geometry, reach: float, cells: int) -> Floats:
    ticks = np.linspace(-reach, reach, cells)
    x, y = np.meshgrid(ticks, ticks)
    depth = max(DEPTH, 2 * (ticks[1] - ticks[0]))
    near = shapely.contains_xy(area.boundary.buffer(depth, quad_segs=2), x, y)
    distances = np.full(near.shape, depth)
    distances[near] = shapely.distance(area.boundary, shapely.points(x[near], y[near]))
    return np.where(shapely.contains_xy(area, x, y), distances, -distances)


def _correct(field: Floats, points: Floats, free: Mask, reach: float, noise: float) -> Floats:
    """Dent the field where points lie on the wrong side by more than the noise: curved walls."""
    cell = 2 * reach / (len(field) - 1)
    places = ((points[:, ::-1] + reach) / cell).clip(0, len(field) - 1)
    side = np.where(free, 1.0, -1.0)
    margins = side * map_coordinates(field, places.T, order=1)
    # A point deep on the wrong side is mislabelled.
    close = np.abs(margins) < 0.9 * DEPTH
    places, side, margins = places[close], side[close], margins[close]
    nearest = np.ravel_multi_index(tuple(np.rint(places).astype(int).T), field.shape)
    width = max(1.0, BUMP / cell)

    def splat(values: Floats) -> Floats:
        grid = np.bincount(nearest, values, field.size).reshape(field.shape).astype(np.float32)
        return gaussian_filter(grid, width, truncate=3) * (2 * np.pi * width**2)

    for _ in range(12):
        wrong = margins < -noise
        if not wrong.any():
            break
        field = field + splat(-side * margins * wrong) / splat(wrong * 1.0).clip(min=1)
        margins = side * map_coordinates(field, places.T, order=1)
    return field


def pushed_back(places: Floats, residuals: Floats) -> Floats:
    """Points just inside the walls, for an agent that slides and so is never blocked.

    One lies behind each of the places (n, 2) at which a motion residual (n, 2) came, if hardly
    anyone stood beyond. A motion residual may also come from a corner that was grazed on the way.
    """
    sizes = np.linalg.norm(residuals, axis=1)
    hit, outward = (
        places[sizes > LEAST_IMPACT],
        (residuals / sizes[:, None].clip(min=LEAST_IMPACT))[sizes > LEAST_IMPACT],
    )
    tree = KDTree(places[:: 1 + len(places) // CROWD_POINTS])
    here, beyond = (
        tree.query_ball_point(hit - outward * depth, CROWD, return_length=True)
        for depth in (0, CROWD + LEAST_IMPACT)
    )
    return (hit - outward * LEAST_IMPACT)[beyond < 0.1 * here]
