"""What the compiled loops over pairs of pictures share: the pyramid, rays and their projection.

A motion carries the target's camera to the source's: ahead, left, turn, up, and the change in
pitch. All but the last are level, whatever the camera's own pitch.
"""

import math

import numba
import numpy as np
from numpy.typing import NDArray

from worldclone.models.monocular_depth import PICTURE_SIDE
from worldclone.models.scene.compiled import Values

Optics = tuple[float, float, float]
"""The tangents of half the field of view, across and down, and the principal point's height."""

MOTION = 5
LEVELS = 3
OUTLIER = 0.06
"""A difference of colours from 0 to 1 at which a pixel counts half."""
NOISE = 0.004
"""The least that a pixel is expected to differ."""
NEAREST = 0.1
"""The least depth of a point in the target, as a share of that in the source."""

compiled = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
inlined = numba.njit(forceinline=True, fastmath=True, error_model="numpy")


@compiled
def pyramid(picture: NDArray[np.uint8], levels: Values) -> None:
    """Fills (LEVELS, side, side, 3): each level is half the last, and all are a little blurred."""
    side = PICTURE_SIDE
    for level in range(LEVELS):
        out = levels[level]
        for row in range(side):
            for column in range(side):
                for c in range(3):
                    if level == 0:
                        out[row, column, c] = picture[row, column, c] * np.float32(1 / 255)
                    else:
                        finer, y, x = levels[level - 1], 2 * row, 2 * column
                        pair = finer[y, x, c] + finer[y, x + 1, c]
                        out[row, column, c] = (
                            pair + finer[y + 1, x, c] + finer[y + 1, x + 1, c]
                        ) / 4
        if level == 0:
            for line in range(side):
                for c in range(3):
                    last = out[line, 0, c]
                    for k in range(side):
                        own = out[line, k, c]
                        out[line, k, c] = (last + 2 * own + out[line, min(k + 1, side - 1), c]) / 4
                        last = own
            for line in range(side):
                for c in range(3):
                    last = out[0, line, c]
                    for k in range(side):
                        own = out[k, line, c]
                        out[k, line, c] = (last + 2 * own + out[min(k + 1, side - 1), line, c]) / 4
                        last = own
        side //= 2


@inlined
def unit(angle: float) -> complex:
    return complex(math.cos(angle), math.sin(angle))


@inlined
def ray(row: int, column: int, side: int, lens: Optics, tilt: complex) -> tuple[complex, float]:
    """Where a pixel looks: ahead and left, and up. `tilt` is the `unit` of the camera's pitch."""
    level = tilt * complex(1, (1 - (2 * row + 1) / side - lens[2]) * lens[1])
    return complex(level.real, (1 - (2 * column + 1) / side) * lens[0]), level.imag


@inlined
def project(point: complex, height: float, tilt: complex) -> tuple[float, float, float]:
    """→ left and up per unit of depth, and the inverse of that depth, or 0 if it is too near."""
    seen = complex(point.real, height) * tilt.conjugate()
    inverse = 1 / seen.real if seen.real > NEAREST else 0.0
    return point.imag * inverse, seen.imag * inverse, inverse


@inlined
def locate(left: float, up: float, side: int, lens: Optics) -> tuple[int, int, float, float]:
    """The row and column of the four nearest pixels' first, or -1 outside, and the rest of each."""
    x = (side - 1) / 2 - left * (side / 2 / lens[0])
    y = (side * (1 - lens[2]) - 1) / 2 - up * (side / 2 / lens[1])
    if not (-0.3 < x < side - 0.7 and -0.3 < y < side - 0.7):
        return -1, -1, 0.0, 0.0
    row, column = min(int(y), side - 2), min(int(x), side - 2)
    return row, column, y - row, x - column


@inlined
def sample(
    picture: Values, row: int, column: int, channel: int, down: float, across: float
) -> tuple[float, float, float]:
    """The value where `locate` says, and its slopes across and down."""
    top, bottom = picture[row, column, channel], picture[row + 1, column, channel]
    top_slope = picture[row, column + 1, channel] - top
    bottom_slope = picture[row + 1, column + 1, channel] - bottom
    upper, lower = top + across * top_slope, bottom + across * bottom_slope
    return (
        upper + down * (lower - upper),
        top_slope + down * (bottom_slope - top_slope),
        lower - upper,
    )
