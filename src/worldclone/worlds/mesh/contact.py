"""Exact questions to a scene's triangles: what lies under a point, and what a cylinder touches."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from worldclone.data.episode import Floats

BUCKET = 0.2  # metres
STEEPEST = math.radians(40)  # of a surface that bears a walker


class Buckets(NamedTuple):
    """Triangles, listed under each square of a grid from (0, 0) that their bounds reach."""

    triangles: Floats  # (F, 3, 3)
    starts: NDArray[np.int64]  # (rows * columns + 1,), into `members`
    members: NDArray[np.int32]
    rows: int
    columns: int


def sort_into_buckets(triangles: Floats, extent: Floats) -> Buckets:
    """Triangles (F, 3, 3) over a rectangle from (0, 0) to `extent` (2,)."""
    columns, rows = (int(side // BUCKET) + 1 for side in extent)
    triangles = np.ascontiguousarray(triangles, np.float64)
    return Buckets(triangles, *_sort(triangles, rows, columns), rows, columns)


@njit(cache=True)
def _span(low: float, high: float, count: int) -> tuple[int, int]:
    return max(math.floor(low / BUCKET), 0), min(math.floor(high / BUCKET) + 1, count)


@njit(cache=True)
def _sort(
    triangles: Floats, rows: int, columns: int
) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    starts, members = np.zeros(rows * columns + 1, np.int64), np.empty(0, np.int32)
    for filling in (False, True):
        for index in range(len(triangles)):
            x, y = triangles[index, :, 0], triangles[index, :, 1]
            for row in range(*_span(y.min(), y.max(), rows)):
                for column in range(*_span(x.min(), x.max(), columns)):
                    starts[row * columns + column] += -1 if filling else 1
                    if filling:
                        members[starts[row * columns + column]] = index
        if not filling:
            starts = np.cumsum(starts)
            members = np.empty(starts[-1], np.int32)
    return starts, members


@njit(cache=True)
def support(scene: Buckets, x: float, y: float, low: float, high: float) -> float:
    """The highest surface at a point between two heights that is not too steep, or -inf."""
    best, t = -math.inf, scene.triangles
    bucket = int(y / BUCKET) * scene.columns + int(x / BUCKET)
    for slot in range(scene.starts[bucket], scene.starts[bucket + 1]):
        i = scene.members[slot]
        ux, uy, uz = t[i, 1, 0] - t[i, 0, 0], t[i, 1, 1] - t[i, 0, 1], t[i, 1, 2] - t[i, 0, 2]
        vx, vy, vz = t[i, 2, 0] - t[i, 0, 0], t[i, 2, 1] - t[i, 0, 1], t[i, 2, 2] - t[i, 0, 2]
        area = ux * vy - uy * vx
        if math.hypot(uy * vz - uz * vy, uz * vx - ux * vz) >= math.tan(STEEPEST) * abs(area):
            continue
        dx, dy = x - t[i, 0, 0], y - t[i, 0, 1]
        u, v = (dx * vy - dy * vx) / area, (ux * dy - uy * dx) / area
        z = t[i, 0, 2] + u * uz + v * vz
        if min(u, v, 1 - u - v) > -1e-9 and low <= z <= high:
            best = max(best, z)
    return best


@njit(cache=True)
def touches(scene: Buckets, x: float, y: float, radius: float, low: float, high: float) -> bool:
    """Whether any triangle reaches into an upright cylinder."""
    t = scene.triangles
    for row in range(*_span(y - radius, y + radius, scene.rows)):
        first, last = _span(x - radius, x + radius, scene.columns)
        at = row * scene.columns
        for slot in range(scene.starts[at + first], scene.starts[at + last]):
            i = scene.members[slot]
            heights = t[i, 0, 2], t[i, 1, 2], t[i, 2, 2]
            if max(heights) > low and min(heights) < high and _near(t[i], x, y, radius, low, high):
                return True
    return False


@njit(cache=True)
def _near(corners: Floats, x: float, y: float, radius: float, low: float, high: float) -> bool:
    """Cut a triangle (3, 3) to the heights, and walk around what is left, seen from above."""
    started, left, right = False, False, False
    first_x = first_y = last_x = last_y = 0.0
    for k in range(7):  # both ends of what is left of each edge, and then the first again
        next_x, next_y = first_x, first_y
        if k < 6:
            a, b = k // 2, (k // 2 + 1) % 3
            start, end = corners[a, 2], corners[b, 2]
            if max(start, end) < low or min(start, end) > high:
                continue
            share = float(k % 2)
            if start != end:
                share = (min(max(end if k % 2 else start, low), high) - start) / (end - start)
            next_x = corners[a, 0] * (1 - share) + corners[b, 0] * share - x
            next_y = corners[a, 1] * (1 - share) + corners[b, 1] * share - y
        if not started:
            started, first_x, first_y, last_x, last_y = True, next_x, next_y, next_x, next_y
        dx, dy = next_x - last_x, next_y - last_y
        along = min(max(-(last_x * dx + last_y * dy) / (dx * dx + dy * dy + 1e-30), 0.0), 1.0)
        if (last_x + along * dx) ** 2 + (last_y + along * dy) ** 2 < radius**2:
            return True
        side = last_x * dy - last_y * dx
        left, right = left or side > 1e-12, right or side < -1e-12
        last_x, last_y = next_x, next_y
    return left != right  # the outline runs around the axis
