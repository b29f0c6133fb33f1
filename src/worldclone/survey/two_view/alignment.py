"""Coarse-to-fine Gauss–Newton between two pictures, of which the source has depth."""

import math

import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import Floats
from worldclone.models.monocular_depth import DEPTH_SIDE, PICTURE_SIDE
from worldclone.models.scene.compiled import Values
from worldclone.survey.two_view.pixels import (
    LEVELS,
    MOTION,
    NOISE,
    OUTLIER,
    Optics,
    compiled,
    locate,
    project,
    pyramid,
    ray,
    sample,
    unit,
)

UPDATES = (2, 3, 4)
"""At each level, the finest first."""
INDEPENDENT = 60.0
"""A picture's errors go together, so it tells only as much as this many pixels would."""
LEAST_OVERLAP = 0.12
SETTLED = 0.05
"""The fall in cost that an update must promise."""


@compiled
def _linearize(
    target: Values,
    source: Values,
    nearness: Values,
    level: int,
    lens: Optics,
    pitch: float,
    motion: Floats,
    free: int,
    normal: Floats,
) -> tuple[float, float]:
    """Fills the normal equations (MOTION, MOTION + 1) of the first `free` unknowns. Returns the
    robust mean squared error, and the share of the source that the target sees."""
    side = PICTURE_SIDE >> level
    turn, tilt, source_tilt = unit(motion[2]), unit(pitch), unit(pitch + motion[4])
    normal[:] = 0
    across, down = np.empty(MOTION), np.empty(MOTION)
    total, seen, tried = 0.0, 0, 0
    for row in range(side):
        nearnesses = nearness[(2 * row + 1) * DEPTH_SIDE // (2 * side)]
        # The finest level is sampled like one colour of a chessboard.
        for column in range(row % 2 if level == 0 else 0, side, 2 if level == 0 else 1):
            tried += 1
            near = nearnesses[(2 * column + 1) * DEPTH_SIDE // (2 * side)]
            own, rise = ray(row, column, side, lens, source_tilt)
            turned = own * turn
            point = turned + near * complex(motion[0], motion[1])
            left, up, inverse = project(point, rise + near * motion[3], tilt)
            i, j, t, s = locate(left, up, side, lens)
            if inverse == 0 or i < 0:
                continue
            square = xx = xy = yy = xr = yr = 0.0
            for c in range(3):
                value, gx, gy = sample(target, i, j, c, t, s)
                residual = value - source[row, column, c]
                square += residual * residual
                xx, xy, yy = xx + gx * gx, xy + gx * gy, yy + gy * gy
                xr, yr = xr + gx * residual, yr + gy * residual
            weight = 1 / (1 + square / (3 * OUTLIER**2))
            total, seen = total + square * weight / 3, seen + 1
            weight *= weight / 3

            # How the place in the target changes with the point; y moves it only across.
            x_by_y, scale = -side / 2 / lens[0] * inverse, -side / 2 / lens[1] * inverse
            x_by_x, x_by_z = -x_by_y * left * tilt.real, -x_by_y * left * tilt.imag
            y_by_x = -scale * (tilt.imag + up * tilt.real)
            y_by_z = scale * (tilt.real - up * tilt.imag)
            across[0], down[0] = near * x_by_x, near * y_by_x
            across[1], down[1] = near * x_by_y, 0.0
            across[2], down[2] = x_by_y * turned.real - x_by_x * turned.imag, -y_by_x * turned.imag
            across[3], down[3] = near * x_by_z, near * y_by_z
            across[4] = x_by_z * own.real - rise * (turn.real * x_by_x + turn.imag * x_by_y)
            down[4] = y_by_z * own.real - rise * turn.real * y_by_x
            for a in range(free):
                first = weight * (across[a] * xx + down[a] * xy)
                second = weight * (across[a] * xy + down[a] * yy)
                for b in range(a + 1):
                    normal[a, b] += first * across[b] + second * down[b]
                normal[a, MOTION] -= weight * (across[a] * xr + down[a] * yr)
    if seen < LEAST_OVERLAP * tried:
        normal[:] = 0
        return OUTLIER**2, seen / tried
    error = total / seen
    normal *= INDEPENDENT / tried / (error + NOISE**2)
    for a in range(free):
        for b in range(a):
            normal[b, a] = normal[a, b]
    return error, seen / tried


@compiled
def _update(normal: Floats, free: int, motion: Floats, expected: Floats, weights: Floats) -> float:
    """One step on `motion`, by elimination, with a prior. Returns the fall in cost it promises."""
    system, promise = normal.copy(), 0.0
    for a in range(free):
        system[a, a] += weights[a]
        system[a, MOTION] += weights[a] * (expected[a] - motion[a])
    descent = system[:, MOTION].copy()
    for a in range(free):
        for b in range(free):
            if b != a:
                factor = system[b, a] / system[a, a]
                for k in range(a, MOTION + 1):
                    system[b, k] -= factor * system[a, k]
    for a in range(free):
        change = system[a, MOTION] / system[a, a]
        motion[a] += change
        promise += change * descent[a] / 2
    return promise


@compiled
def align(
    pictures: NDArray[np.uint8],
    nearness: Values,
    pitches: Floats,
    lens: Optics,
    free: int,
    pairs: NDArray[np.int64],
    guesses: Floats,
    weights: Floats,
    motions: Floats,
    information: Floats,
    figures: Floats,
) -> None:
    """For each pair (n, 2) of a target and a source, from the best of its `guesses` (n, K, MOTION).
    The first guess is also a prior, with `weights` (n, MOTION).

    Fills the `motions` (n, MOTION), the pictures' `information` (n, MOTION, MOTION) in them, and
    `figures` (n, 2): the error and the overlap.
    """
    target = np.empty((LEVELS, PICTURE_SIDE, PICTURE_SIDE, 3), np.float32)
    source, normal = np.empty_like(target), np.empty((MOTION, MOTION + 1))
    for n in range(len(pairs)):
        if n and pairs[n, 0] == pairs[n - 1, 1]:
            target, source = source, target
        elif not n or pairs[n, 0] != pairs[n - 1, 0]:
            pyramid(pictures[pairs[n, 0]], target)
        pyramid(pictures[pairs[n, 1]], source)
        near, pitch, expected = nearness[pairs[n, 1]], pitches[pairs[n, 0]], guesses[n, 0]
        best, tries = np.inf, guesses.shape[1]
        # Each guess is aligned at the coarsest level and judged at the next. The best goes on.
        for k in range(tries + 1):
            motion = guesses[n, k].copy() if k < tries else motions[n]
            for level in range(LEVELS - 1, 0, -1) if k < tries else range(LEVELS - 2, -1, -1):
                judging = k < tries and level < LEVELS - 1
                for _ in range(1 if judging else UPDATES[level]):
                    views = target[level], source[level], near
                    error, overlap = _linearize(*views, level, lens, pitch, motion, free, normal)
                    if _update(normal, free, motion, expected, weights[n]) < SETTLED:
                        break
                if judging:
                    cost = INDEPENDENT / 4 * math.log(error + NOISE**2) + 2 * (1 - overlap)
                    cost += (weights[n] * (motion - expected) ** 2).sum() / 2
                    if cost < best:
                        best, motions[n] = cost, motion
        information[n], figures[n, 0], figures[n, 1] = normal[:, :MOTION], error, overlap
