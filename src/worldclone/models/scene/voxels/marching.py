"""Marching scattered rays on a CPU, for training. `reference` gives the same in PyTorch.

One ray is a chain of cache misses and unpredictable branches. So a wavefront of rays takes each
step together, in loops without branches, and the processor overlaps their misses.

A voxel is red, green, blue and density, so one vector of eight numbers holds a vertex and the one
above it. Density is rectified after interpolation, which puts sharp surfaces inside a cell.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from worldclone.models.scene.compiled import Values, clamp, inlined, mix
from worldclone.models.scene.lanes import (
    WIDTH,
    Lanes,
    absolute,
    floor,
    lane,
    load,
    maximum,
    minimum,
    sqrt,
    store,
    swap_halves,
)
from worldclone.models.scene.voxels.grid import BRICK, DENSITY, OPAQUE, SKY_DEPTH, Grid

Integers = NDArray[np.int32]

WAVEFRONT = 512
"""Rays, whose state fits the processor's nearest caches."""
ORIGIN, DIRECTION, INVERSE, START, PLACE, COLOUR, SCALARS = range(0, 7 * WIDTH, WIDTH)
NEXT, END, LIGHT, MEDIAN, BEHIND = range(SCALARS, SCALARS + 5)
"""The columns of a ray. `START` and `PLACE` count cells of the level that it is passing."""
VOXEL, X, Y, Z, DEPTH, ALPHA, ARRIVING = 0, 8, 9, 10, 11, 12, 13
"""The columns of a sample: its voxel twice, its place in its cell, and what compositing needs."""
RAY, CELL = 0, 1
UPPER = np.array([0, 0, 0, 0, 1, 1, 1, 1], np.float32)

# These loops allocate nothing, so they need not count references to their arrays.
OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy", "_nrt": False}
kernel = numba.njit(cache=True, nogil=True, **OPTIONS)
# Numba turns sums with plain literals into doubles, and checks whether signed indices are negative.
f32: Any = np.float32
u64: Any = np.uint64


class Wavefront(NamedTuple):
    """Room for the rays and their samples, which lie level after level and each ray's in order."""

    rays: Values
    live: NDArray[np.uint32]
    hits: Integers
    samples: Values
    owners: Integers
    """Each sample's ray and cell."""
    starts: NDArray[np.int64]
    """(L + 1,): each level's first sample."""

    @staticmethod
    def for_grid(grid: Grid) -> "Wavefront":
        most = WAVEFRONT * (int(np.diff(grid.samples[:-1]).sum()) + 1) + 1
        rays = _aligned(WAVEFRONT, 8 * WIDTH)
        rays[:] = 0
        return Wavefront(
            rays,
            np.zeros(WAVEFRONT, np.uint32),
            np.zeros((WAVEFRONT, 2), np.int32),
            _aligned(most, 2 * WIDTH),
            np.empty((most, 2), np.int32),
            np.zeros(len(grid.cell) + 1, np.int64),
        )


def _aligned(rows: int, columns: int) -> Values:
    """An array that begins on a cache line."""
    values = np.empty(rows * columns + 16, np.float32)
    return values[-values.ctypes.data % 64 // 4 :][: rows * columns].reshape(rows, columns)


@inlined
def corner_pairs(grid: Grid, voxels: Values, cell: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    own = u64(cell)
    return (
        load(voxels, (u64(grid.corners[own, 0]), 0)),
        load(voxels, (u64(grid.corners[own, 1]), 0)),
        load(voxels, (u64(grid.corners[own, 2]), 0)),
        load(voxels, (u64(grid.corners[own, 3]), 0)),
    )


@inlined
def height_weights(z: float) -> Lanes:
    return load(UPPER, (0,)) * (z + z - f32(1)) + (f32(1) - z)


@inlined
def _least(values: Lanes) -> float:
    return lane(minimum(minimum(lane(values, 0), lane(values, 1)), lane(values, 2)), 0)


@inlined
def _look_up(grid: Grid, level: int, place: Lanes) -> tuple[int, int]:
    """A place inside the level's box → its entries of `bricks` and `slots`. The second is -1 where
    the first is negative."""
    x, y, z = np.int64(lane(place, 0)), np.int64(lane(place, 1)), np.int64(lane(place, 2))
    column = (x >> 2) * grid.shape[level, 1] + (y >> 2)
    brick = grid.bricks[u64(grid.starts[level, 0] + column * grid.shape[level, 2] + (z >> 2))]
    return brick, grid.slots[u64(max(brick, 0)), u64((x & 3) << 4 | (y & 3) << 2 | z & 3)]


@inlined
def _enter(grid: Grid, level: int, wave: Wavefront, count: int) -> int:
    """Lists the rays that still have light and cross the level's box, and counts them."""
    rays, low, high = wave.rays, load(grid.bounds, (level, 0, 0)), load(grid.bounds, (level, 1, 0))
    first, last = f32(grid.samples[level, 0]), f32(grid.samples[level, 1])
    per_unit, live = f32(1) / grid.cell[level], u64(0)
    for n in range(u64(count)):
        start = load(rays, (n, ORIGIN)) * per_unit + load(rays, (n, DIRECTION)) * 0.5 - low
        inverse = load(rays, (n, INVERSE))
        one, other = (0 - start) * inverse, (high - start) * inverse
        k = -lane(floor(minimum(_least(0 - minimum(one, other)), -first)), 0)
        end = lane(minimum(_least(maximum(one, other)), last), 0)
        store(rays, (n, START), start)
        rays[n, NEXT], rays[n, END], wave.live[live] = k, end, n
        live += u64((k < end) & (rays[n, LIGHT] >= f32(OPAQUE)))
    return live


@inlined
def _advance(grid: Grid, level: int, wave: Wavefront, live: int) -> tuple[int, int]:
    """Each live ray looks at one place, and moves on past all that is known to be empty.
    Returns how many rays were live, and how many of those found a cell."""
    rays, high = wave.rays, load(grid.bounds, (level, 1, 0))
    kept = hits = u64(0)
    for i in range(live):
        n = wave.live[i]
        k, start, inverse = rays[n, NEXT], load(rays, (n, START)), load(rays, (n, INVERSE))
        # Rounding, or a ray that is not finite, must not lead outside the box.
        place = clamp(start + k * load(rays, (n, DIRECTION)), 0, high)
        brick, cell = _look_up(grid, level, place)
        middle = floor(place * (1 / BRICK)) * BRICK + BRICK / 2
        clear = f32(-BRICK * brick - BRICK // 2) * absolute(inverse)
        beyond = _least((middle - start) * inverse + clear)
        rays[n, NEXT] = lane(maximum(floor(maximum(beyond, k)), k) + 1, 0)
        store(rays, (n, PLACE), place)
        going = (k < rays[n, END]) & (rays[n, LIGHT] >= f32(OPAQUE))
        wave.live[kept], wave.hits[hits, RAY], wave.hits[hits, CELL] = n, n, cell
        kept += u64(going)
        hits += u64(going & ((brick | cell) >= 0))
    return kept, hits


@inlined
def _sample(
    grid: Grid, voxels: Values, level: int, wave: Wavefront, hits: int, total: int, sky: bool
) -> int:
    """Adds those of the hits that have density to the `total` samples, and counts them all."""
    rays, samples, size = wave.rays, wave.samples, grid.cell[level]
    for i in range(hits):
        n, cell = u64(wave.hits[i, RAY]), wave.hits[i, CELL]
        place = load(rays, (n, PLACE))
        place -= floor(place)
        a, b, c, d = corner_pairs(grid, voxels, cell)
        x, y = lane(place, 0), lane(place, 1)
        halves = mix(mix(a, b, y), mix(c, d, y), x) * height_weights(lane(place, 2))
        voxel = halves + swap_halves(halves)
        density, light = lane(maximum(voxel, 0), 3) * f32(DENSITY), rays[n, LIGHT]
        # The first terms of 1 / exp(density).
        passed = f32(0) if sky else f32(1) / (f32(1) + density * (f32(1) + f32(0.5) * density))
        passed *= f32(light * passed >= f32(OPAQUE))
        store(samples, (total, VOXEL), voxel)
        store(samples, (total, X), place)
        samples[total, DEPTH] = f32(SKY_DEPTH) if sky else (rays[n, NEXT] - f32(0.5)) * size
        samples[total, ALPHA], samples[total, ARRIVING] = f32(1) - passed, light
        wave.owners[total, RAY], wave.owners[total, CELL] = n, cell
        rays[n, LIGHT] = light * passed
        total += u64(passed < 1)
    return total


@inlined
def _meet_sky(grid: Grid, wave: Wavefront, count: int) -> int:
    rays, sky, hits = wave.rays, len(grid.cell) - 1, u64(0)
    low, high = load(grid.bounds, (sky, 0, 0)), load(grid.bounds, (sky, 1, 0))
    for n in range(u64(count)):
        if rays[n, LIGHT] >= f32(OPAQUE):
            direction = load(rays, (n, DIRECTION))
            squares = direction * direction
            length = sqrt(squares * 0 + (lane(squares, 0) + lane(squares, 1) + lane(squares, 2)))
            place = clamp(direction * grid.samples[sky, 1] / length - low, 0, high)
            store(rays, (n, PLACE), place)
            brick, cell = _look_up(grid, sky, place)
            wave.hits[hits, RAY], wave.hits[hits, CELL] = n, cell
            hits += u64((brick | cell) >= 0)
    return hits


@kernel
def march(grid: Grid, voxels: Values, wave: Wavefront, count: int) -> None:
    """From the `ORIGIN` and `DIRECTION` of so many rays: their samples, their `COLOUR`, and their
    `MEDIAN` depth, which is that of the last sample that half of the light reaches."""
    rays, samples, sky, total = wave.rays, wave.samples, len(grid.cell) - 1, u64(0)
    for n in range(u64(count)):
        store(rays, (n, INVERSE), clamp(1 / load(rays, (n, DIRECTION)), -1e9, 1e9))
        store(rays, (n, COLOUR), 0)
        rays[n, LIGHT], rays[n, MEDIAN], rays[n, BEHIND] = 1, SKY_DEPTH, 0
    for level in range(sky):
        live = _enter(grid, level, wave, count)
        while live:
            live, hits = _advance(grid, level, wave, live)
            total = _sample(grid, voxels, level, wave, hits, total, False)
        wave.starts[level + 1] = total
    total = _sample(grid, voxels, sky, wave, _meet_sky(grid, wave, count), total, True)
    wave.starts[sky + 1] = total
    for i in range(total):
        n, light = u64(wave.owners[i, RAY]), samples[i, ARRIVING]
        added = load(samples, (i, VOXEL)) * (samples[i, ALPHA] * light)
        store(rays, (n, COLOUR), load(rays, (n, COLOUR)) + added)
        rays[n, MEDIAN] = samples[i, DEPTH] if light > f32(0.5) else rays[n, MEDIAN]


@inlined
def launch(wave: Wavefront, origins: Values, directions: Values, first: int) -> int:
    """Takes the next rays of (n, 3) from `first` on, and counts them."""
    count = min(WAVEFRONT, len(origins) - first)
    for n in range(count):
        for axis in range(3):
            wave.rays[n, ORIGIN + axis] = origins[first + n, axis]
            wave.rays[n, DIRECTION + axis] = directions[first + n, axis]
    return count


@kernel
def note_depths(
    grid: Grid,
    voxels: Values,
    wave: Wavefront,
    origins: Values,
    directions: Values,
    least: float,
    depths: Values,
) -> None:
    """Widens each cell's range of `depths` (C, 2) to those from which one of these rays takes more
    than the `least` share of its colour there."""
    samples = wave.samples
    for first in range(0, len(origins), WAVEFRONT):
        march(grid, voxels, wave, launch(wave, origins, directions, first))
        for i in range(wave.starts[-1]):
            if samples[i, ALPHA] * samples[i, ARRIVING] > least:
                cell = wave.owners[i, CELL]
                depths[cell, 0] = min(depths[cell, 0], samples[i, DEPTH])
                depths[cell, 1] = max(depths[cell, 1], samples[i, DEPTH])
