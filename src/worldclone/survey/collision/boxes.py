"""Obstacles as a union of rounded boxes, and how well they explain the steps. In steps.

A round agent's centre keeps its radius away from things. So a wall, a shelf and a table's leg all
become boxes with corners of that radius, and a round thing becomes a rounder box.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from worldclone.data.episode import Floats
from worldclone.survey.geometry.se2 import Indices, Mask

X, Y, HALF_X, HALF_Y, TILT, ROUNDING = range(6)
"""The columns of a box. See `outline` for the last two."""
DIRECTION, RADIUS, SOFTNESS = range(3)
"""What all boxes share. The softness is the scale of the pose noise."""
ALIGNED = 3.0
"""A tilt up to this counts as none. So most boxes follow the direction, under a flat prior."""
MISLABELLED = 2e-3
SATURATED = 7.0
"""A point this many softnesses from an outline is simply inside or outside."""
HOPELESS_NATS = 40.0
ALWAYS = -1e30
"""A gain that every change achieves."""

Outline = tuple[float, float, float, float, float, float, float]
"""The centre, the half sides, the cosine and sine of the angle, and the corners' radius."""
Window = tuple[float, float, float, float]
"""West, east, south and north."""
NOTHING = (0.0, 0.0, -1e6, -1e6, 1.0, 0.0, 0.0)

kernel = njit(cache=True, error_model="numpy")
_inlined = njit(forceinline=True, fastmath=True, error_model="numpy")


class Evidence(NamedTuple):
    """Where steps ended or would have, sorted into square cells."""

    points: Floats
    free: Mask
    cover: Floats
    """Minus the log of the chance that no box stops a step to each point."""
    firsts: Indices
    """The first point of each cell, row by row."""
    reach: float
    cells: int


def sort_evidence(reached: Floats, blocked: Floats, cell: float) -> Evidence:
    points = np.concatenate([reached, blocked])
    reach = float(np.abs(points).max()) + cell
    cells = math.ceil(2 * reach / cell)
    keys = ((points + reach) * (cells / (2 * reach))).astype(np.int64) @ np.array([1, cells])
    order = np.argsort(keys, kind="stable")
    firsts = np.searchsorted(keys[order], np.arange(cells**2 + 1))
    free = order < len(reached)
    return Evidence(points[order], free, np.zeros(len(points)), firsts, reach, cells)


@kernel
def outline(box: Floats, shared: Floats) -> Outline:
    """A rounding up to 0 gives the shared radius, and one from 1 on the largest that fits."""
    tilt = math.copysign(max(abs(box[TILT]) - ALIGNED, 0.0), box[TILT])
    angle, largest = shared[DIRECTION] + tilt, min(box[HALF_X], box[HALF_Y])
    least = min(shared[RADIUS], largest)
    radius = least + min(max(box[ROUNDING], 0.0), 1.0) * (largest - least)
    return box[X], box[Y], box[HALF_X], box[HALF_Y], math.cos(angle), math.sin(angle), radius


@_inlined
def distance(shape: Outline, x: float, y: float) -> float:
    """Negative inside."""
    centre_x, centre_y, half_x, half_y, cos, sin, radius = shape
    u = abs((x - centre_x) * cos + (y - centre_y) * sin) - half_x + radius
    v = abs((y - centre_y) * cos - (x - centre_x) * sin) - half_y + radius
    return (math.sqrt(u * u + v * v) if min(u, v) > 0 else max(u, v)) - radius


@kernel
def bounds(shape: Outline) -> Window:
    x, y, half_x, half_y, cos, sin, _ = shape
    wide, high = half_x * abs(cos) + half_y * abs(sin), half_x * abs(sin) + half_y * abs(cos)
    return x - wide, x + wide, y - high, y + high


@_inlined
def _span(low: float, high: float, reach: float, cell: float, cells: int) -> tuple[int, int]:
    return max(int((low + reach) / cell), 0), min(int((high + reach) / cell) + 1, cells)


@_inlined
def _alike(old: Outline, new: Outline, x: float, y: float, margin: float) -> bool:
    """Whether a point is well inside both outlines, or well outside both."""
    was, now = distance(old, x, y), distance(new, x, y)
    return min(was, now) > margin or max(was, now) < -margin


@_inlined
def _cover(shape: Outline, x: float, y: float, softness: float) -> float:
    depth = -distance(shape, x, y) / softness
    if abs(depth) > SATURATED:
        return SATURATED if depth > 0 else 0.0
    return math.log(1 + math.exp(depth))


@_inlined
def _log_chance(cover: float, free: bool) -> float:
    if cover < 1e-6 or cover > 1.9 * SATURATED:
        return 0.0 if free == (cover < 1) else math.log(MISLABELLED)
    passes = math.exp(-cover)
    return math.log(MISLABELLED + (1 - MISLABELLED) * (passes if free else 1 - passes))


@kernel
def replace(
    evidence: Evidence, old: Outline, new: Outline, window: Window, softness: float, needed: float
) -> bool:
    """Puts one outline for another, if that gains the `needed` log likelihood.

    They may differ only within `window`.
    """
    points, free, cover, firsts, reach, cells = evidence
    cell, blur, gain = 2 * reach / cells, SATURATED * softness, 0.0
    west, east = _span(window[0] - blur, window[1] + blur, reach, cell, cells)
    south, north = _span(window[2] - blur, window[3] + blur, reach, cell, cells)
    for commit in range(needed == ALWAYS, 2):
        for row in range(south, north):
            for column in range(west, east):
                first, last = firsts[row * cells + column], firsts[row * cells + column + 1]
                x, y = (column + 0.5) * cell - reach, (row + 0.5) * cell - reach
                if first == last or _alike(old, new, x, y, 0.71 * cell + blur):
                    continue
                for k in range(first, last):
                    x, y = points[k, 0], points[k, 1]
                    if _alike(old, new, x, y, blur):
                        continue
                    after = cover[k] + _cover(new, x, y, softness) - _cover(old, x, y, softness)
                    if commit:
                        cover[k] = after
                    else:
                        gain += _log_chance(after, free[k]) - _log_chance(cover[k], free[k])
                if not commit and gain < needed - HOPELESS_NATS:
                    return False
        if gain < needed:
            return False
    return True


@kernel
def log_likelihood(evidence: Evidence, boxes: Floats, shared: Floats) -> float:
    """Also brings `evidence.cover` up to date."""
    _, free, cover, _, _, _ = evidence
    cover[:] = 0
    for k in range(len(boxes)):
        shape = outline(boxes[k], shared)
        replace(evidence, NOTHING, shape, bounds(shape), shared[SOFTNESS], ALWAYS)
    total = 0.0
    for k in range(len(cover)):
        total += _log_chance(cover[k], free[k])
    return total


@kernel
def clearance(boxes: Floats, shared: Floats, reach: float, cells: int, depth: float) -> Floats:
    """A grid (y, x) from -reach to reach of the distance to the nearest box, within ±depth."""
    field, cell = np.full((cells, cells), depth), 2 * reach / (cells - 1)
    for k in range(len(boxes)):
        shape = outline(boxes[k], shared)
        west, east, south, north = bounds(shape)
        first, last = _span(west - depth, east + depth, reach, cell, cells)
        low, high = _span(south - depth, north + depth, reach, cell, cells)
        for row in range(low, high):
            for column in range(first, last):
                gap = distance(shape, column * cell - reach, row * cell - reach)
                field[row, column] = min(field[row, column], max(gap, -depth))
    return field
