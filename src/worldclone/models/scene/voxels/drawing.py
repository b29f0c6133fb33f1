"""Drawing whole pictures on a CPU. `reference` gives the same in PyTorch.

Neighbouring pixels meet the same cells, so each tile of 4×4 is marched as one packet of rays.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from worldclone.models.scene.compiled import Values, inlined, mix
from worldclone.models.scene.threads import in_threads
from worldclone.models.scene.voxels.field import Bytes
from worldclone.models.scene.voxels.grid import BRICK, DENSITY, OPAQUE, SKY_DEPTH, Grid
from worldclone.models.scene.voxels.marching import f32, kernel, u64
from worldclone.models.scene.voxels.packets import (
    RAYS,
    Packet,
    gather,
    gather_corners,
    read,
    real,
    root,
    some,
    where,
    whole,
    write,
)

Triple = tuple[Any, Any, Any]

SIDE = 4
THREAD_RAYS = 4096
"""Fewer do not pay for starting a thread."""


class Tiles(NamedTuple):
    """The pixels of a picture. Tiles at its edges repeat some."""

    pixels: NDArray[np.uint32]
    """(T, RAYS)."""
    directions: Values
    """(T, 3, RAYS)."""

    @staticmethod
    def of(directions: Values) -> "Tiles":
        """From (h, w, 3) in the camera's axes."""
        height, width, _ = directions.shape
        rows, columns = (
            np.arange(n + -n % SIDE).clip(max=n - 1).reshape(-1, SIDE) for n in (height, width)
        )
        pixels = (rows[:, None, :, None] * width + columns[:, None]).reshape(-1, RAYS)
        return Tiles(pixels.astype(np.uint32), directions.reshape(-1, 3)[pixels].mT.copy())


def draw(
    grid: Grid, voxels: Bytes, mount: Values, poses: Values, tiles: Tiles
) -> tuple[NDArray[np.uint8], Values]:
    """Poses (N, 3 to 6) → colours (N, h·w, 3) and depths (N, h·w). `mount` is a `Pinhole`'s."""
    depths = np.empty((len(poses), tiles.pixels[-1, -1] + 1), np.float32)
    colours, full = np.empty((*depths.shape, 3), np.uint8), np.zeros((len(poses), 6), np.float32)
    full[:, : poses.shape[1]] = poses
    threads = max(1, min(torch.get_num_threads(), depths.size // THREAD_RAYS))
    shared = grid, voxels, mount, full, tiles, colours, depths, threads
    in_threads(_draw, [(*shared, k, np.empty((4, RAYS), np.float32)) for k in range(threads)])
    return colours, depths


@kernel
def _draw(
    grid: Grid,
    voxels: Bytes,
    mount: Values,
    poses: Values,
    tiles: Tiles,
    colours: NDArray[np.uint8],
    depths: Values,
    threads: int,
    thread: int,
    drawn: Values,
) -> None:
    """One thread's share of the tiles of each frame."""
    count = len(tiles.pixels)
    for frame in range(len(poses)):
        origin, ahead, left, up = _camera(mount, poses[frame])
        share = (thread + frame) % threads
        for tile in range(count * share // threads, count * (share + 1) // threads):
            a, b = read(tiles.directions, 3 * tile), read(tiles.directions, 3 * tile + 1)
            c = read(tiles.directions, 3 * tile + 2)
            dx, dy = a * ahead[0] + b * left[0] + c * up[0], a * ahead[1] + b * left[1] + c * up[1]
            _trace(grid, voxels, origin, (dx, dy, a * ahead[2] + b * left[2] + c * up[2]), drawn)
            for ray in range(RAYS):
                pixel = tiles.pixels[u64(tile), ray]
                for channel in range(3):
                    colours[u64(frame), pixel, channel] = drawn[channel, ray]
                depths[u64(frame), pixel] = drawn[3, ray]


@inlined
def _camera(mount: Values, pose: Values) -> tuple[Triple, Triple, Triple, Triple]:
    """As `Pinhole.extrinsics`: the position, and where ahead, left and up point."""
    cos, sin = math.cos(pose[2]), math.sin(pose[2])
    x, y = pose[0] + mount[0] * cos - mount[1] * sin, pose[1] + mount[0] * sin + mount[1] * cos
    heading, pitch, roll = pose[2] + mount[2], pose[4] + mount[3], pose[5] + mount[4]
    ch, cp, cr = math.cos(heading), math.cos(pitch), math.cos(roll)
    sh, sp, sr = math.sin(heading), math.sin(pitch), math.sin(roll)
    left = -cr * sh - sr * ch * sp, cr * ch - sr * sh * sp, sr * cp
    up = sr * sh - cr * ch * sp, -sr * ch - cr * sh * sp, cr * cp
    return (x, y, pose[3]), (ch * cp, sh * cp, sp), left, up


@inlined
def _least(one: Packet, other: Packet) -> Packet:
    """Here and in `_most`, the second where the first is NaN."""
    return where(one < other, one, other)


@inlined
def _most(one: Packet, other: Packet) -> Packet:
    return where(one > other, one, other)


@inlined
def _inverse(slope: Packet) -> Packet:
    return _least(_most(1 / slope, -1e9), 1e9)


@inlined
def _span(
    start: float, inverse: Packet, high: float, first: Packet, last: Packet
) -> tuple[Packet, Packet]:
    """Narrows the samples from `first` to `last` to those within the box along one axis."""
    one, other = (0 - start) * inverse, (high - start) * inverse
    return _most(_least(one, other), first), _least(_most(one, other), last)


@inlined
def _exit(cell: Packet, start: Packet, inverse: Packet, clear: Packet) -> Packet:
    """Where a ray comes `clear` cells from the middle of a cell's brick, along one axis."""
    middle = real((cell & -BRICK) + BRICK // 2)
    return (middle - start + where(inverse > 0, clear, 0 - clear)) * inverse


@inlined
def _look_up(
    grid: Grid, level: int, x: Packet, y: Packet, z: Packet
) -> tuple[Triple, Triple, Packet, Packet]:
    """Places → their whole parts and fractions, entries of `bricks`, and cells or -1."""
    x = _least(_most(x, 0), grid.bounds[level, 1, 0])
    y = _least(_most(y, 0), grid.bounds[level, 1, 1])
    z = _least(_most(z, 0), grid.bounds[level, 1, 2])
    i, j, k = whole(x), whole(y), whole(z)
    column = (i >> 2) * grid.shape[level, 1] + (j >> 2)
    brick = gather(grid.bricks, column * grid.shape[level, 2] + (k >> 2) + grid.starts[level, 0])
    cell = brick | -1
    if some(brick >= 0):
        slot = _most(brick, 0) << 6 | (i & 3) << 4 | (j & 3) << 2 | k & 3
        cell = gather(grid.slots, slot) | brick >> 31
    return (i, j, k), (x - real(i), y - real(j), z - real(k)), brick, cell


@inlined
def _byte(voxel: Packet, channel: int) -> Packet:
    return real(voxel << 24 - 8 * channel >> 24)


@inlined
def _column(corners: Any, channel: int, first: int, z: Packet) -> Packet:
    return mix(_byte(corners[first], channel), _byte(corners[first + 1], channel), z)


@inlined
def _interpolate(corners: Any, channel: int, place: Triple) -> Packet:
    """Trilinear, from -127 to 127."""
    x, y, z = place
    near = mix(_column(corners, channel, 0, z), _column(corners, channel, 2, z), y)
    return mix(near, mix(_column(corners, channel, 4, z), _column(corners, channel, 6, z), y), x)


@inlined
def _add(colour: Triple, corners: Any, place: Triple, weight: Packet) -> Triple:
    return (
        colour[0] + weight * _interpolate(corners, 0, place),
        colour[1] + weight * _interpolate(corners, 1, place),
        colour[2] + weight * _interpolate(corners, 2, place),
    )


@inlined
def _trace(grid: Grid, voxels: Bytes, origin: Triple, ray: Triple, drawn: Values) -> None:
    """Fills `drawn` (4, RAYS) with red, green and blue from 0 to 255, and the median depth."""
    dx, dy, dz = ray
    ix, iy, iz = _inverse(dx), _inverse(dy), _inverse(dz)
    zero, sky = where(dx > 0, 0, 0), len(grid.cell) - 1
    colour, light, median = (zero, zero, zero), zero + 1, zero + SKY_DEPTH
    for level in range(sky):
        size, low, high = grid.cell[level], grid.bounds[level, 0], grid.bounds[level, 1]
        ox = origin[0] * (f32(1) / size) + dx * 0.5 - low[0]
        oy = origin[1] * (f32(1) / size) + dy * 0.5 - low[1]
        oz = origin[2] * (f32(1) / size) + dz * 0.5 - low[2]
        last = f32(grid.samples[level, 1])
        k, end = _span(ox, ix, high[0], zero + grid.samples[level, 0], zero + last)
        k, end = _span(oy, iy, high[1], k, end)
        k, end = _span(oz, iz, high[2], k, end)
        k = _least(k, last)
        k = where(real(whole(k)) < k, real(whole(k) + 1), k)
        while True:
            going = (k < end) & (light >= OPAQUE)
            if not some(going):
                break
            at, place, brick, cell = _look_up(grid, level, ox + k * dx, oy + k * dy, oz + k * dz)
            # Rays that have found a cell wait for the others, so that all interpolate together.
            missed = going & (cell < 0)
            if some(missed):
                clear = real(brick * -BRICK - BRICK // 2)
                beyond = _least(_exit(at[0], ox, ix, clear), _exit(at[1], oy, iy, clear))
                beyond = _most(_least(beyond, _exit(at[2], oz, iz, clear)), k)
                k = where(missed, real(whole(_least(beyond, last)) + 1), k)
                continue
            corners = gather_corners(grid.corners, voxels, _most(cell, 0))
            density = where(going, _most(_interpolate(corners, 3, place), 0), 0) * (DENSITY / 127)
            if some(density > 0):
                left = light / (1 + density * (1 + density * 0.5))
                colour = _add(colour, corners, place, light - left)
                median = where((density > 0) & (light > 0.5), (k + 0.5) * size, median)
                light = left
            k = k + 1
        if not some(light >= OPAQUE):
            break
    if some(light >= OPAQUE):
        scale, low = grid.samples[sky, 1] / root(dx * dx + dy * dy + dz * dz), grid.bounds[sky, 0]
        x, y, z = dx * scale - low[0], dy * scale - low[1], dz * scale - low[2]
        _, place, _, cell = _look_up(grid, sky, x, y, z)
        corners = gather_corners(grid.corners, voxels, _most(cell, 0))
        colour = _add(colour, corners, place, where((light >= OPAQUE) & (cell >= 0), light, 0))
    for channel in range(3):
        write(drawn, channel, _least(_most(colour[channel] * (127.5 / 127) + 128, 0), 255))
    write(drawn, 3, where(light > 0.5, SKY_DEPTH, median))
