"""What the compiled drawing loops have in common: lookups, an exponential and a network."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from worldclone.models.scene.lanes import (
    WIDTH,
    Lanes,
    floor,
    load,
    maximum,
    minimum,
    neighbours,
    spread,
    store,
)

Values = NDArray[np.float32]
Cell = tuple[Lanes, Lanes]
Layers = tuple[tuple[Values, Values], ...]
"""Each one's weights (I, O) and biases (1, O). O is padded to whole lanes."""

ALMOST = 1 - 2**-22
LARGEST_EXPONENT = 20.0
BLOCK = 6 * WIDTH
"""The outputs of a layer that are summed at once."""

kernel = numba.njit(cache=True, nogil=True, fastmath={"contract", "arcp"}, error_model="numpy")
inlined: Callable[..., Any] = numba.njit(
    forceinline=True, fastmath={"contract"}, error_model="numpy"
)


@inlined
def clamp(values: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """NaN comes out as `low`."""
    return minimum(maximum(values, low), high)


@inlined
def mix(one: Lanes, other: Lanes, share: Lanes) -> Lanes:
    return one + share * (other - one)


@inlined
def cell(places: Lanes, count: int) -> Cell:
    """From -1 to 1 → the cell before each, and the next one's share. The border goes on."""
    middle = (count - 1) / 2
    index = clamp(places * middle + middle, 0.0, (count - 1) * ALMOST)
    return floor(index), index - floor(index)


@inlined
def look_up(grid: Values, channel: int, row: Cell, column: Cell) -> Lanes:
    """Bilinear, in a grid (C, Y, X) of at least 2 × 2 cells."""
    (y, down), (x, across) = row, column
    upper_left, upper_right = neighbours(grid, (channel, 0, 0), y, grid.shape[2], x)
    lower_left, lower_right = neighbours(grid, (channel, 1, 0), y, grid.shape[2], x)
    return mix(mix(upper_left, upper_right, across), mix(lower_left, lower_right, across), down)


@inlined
def exp(values: Lanes) -> Lanes:
    """To five digits near zero, and without a call into the C library for each lane."""
    x = clamp(values, -LARGEST_EXPONENT, LARGEST_EXPONENT) * (1 / 64)
    power = 1 + x * (1 + x * (1 / 2 + x * (1 / 6)))
    for _ in range(6):
        power *= power
    return power


def network(inputs: Values, layers: Layers) -> Values:
    """(..., I) → (..., O), with a ReLU between the layers."""
    values = inputs.reshape(-1, inputs.shape[-1])
    for depth, (weights, biases) in enumerate(layers):
        values = _dense(values, weights, biases, 0.0 if depth else -np.inf)
    return values.reshape(*inputs.shape[:-1], -1)


@kernel
def _dense(inputs: Values, weights: Values, biases: Values, least: float) -> Values:
    """Only inputs above `least` count. A ReLU leaves so few that skipping the rest beats a BLAS."""
    width, bar = biases.shape[1], np.float32(least)
    out = np.empty((len(inputs), width), np.float32)
    rows, values = np.empty(len(weights), np.uint32), np.empty(len(weights), np.float32)
    for n in range(len(inputs)):
        used = np.uint64(0)
        for i in range(len(weights)):
            rows[used], values[used] = i, inputs[n, i]
            used += np.uint64(inputs[n, i] > bar)
        for o in range(0, width + 1 - BLOCK, BLOCK):
            a, b, c, d, e, f = _block(biases, 0, o)
            for k in range(used):
                value, w = spread(values[k]), _block(weights, rows[k], o)
                a, b, c = a + value * w[0], b + value * w[1], c + value * w[2]
                d, e, f = d + value * w[3], e + value * w[4], f + value * w[5]
            for j, total in enumerate((a, b, c, d, e, f)):
                store(out, (n, o + j * WIDTH), total)
        for o in range(width - width % BLOCK, width, WIDTH):
            total = load(biases, (0, o))
            for k in range(used):
                total += values[k] * load(weights, (rows[k], o))
            store(out, (n, o), total)
    return out


@inlined
def _block(table: Values, row: int, first: int) -> tuple[Lanes, ...]:
    return (
        load(table, (row, first)),
        load(table, (row, first + WIDTH)),
        load(table, (row, first + 2 * WIDTH)),
        load(table, (row, first + 3 * WIDTH)),
        load(table, (row, first + 4 * WIDTH)),
        load(table, (row, first + 5 * WIDTH)),
    )
