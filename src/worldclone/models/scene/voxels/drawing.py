"""Drawing whole pictures on a CPU. `reference` gives the same in PyTorch.

Neighbouring pixels meet the same cells, so each tile of sixteen is marched as one packet of rays.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from worldclone.models.scene.compiled import Values, inlined
from worldclone.models.scene.threads import in_threads
from worldclone.models.scene.voxels.atlas import ACROSS, FILLED, ROW, Atlas
from worldclone.models.scene.voxels.grid import BRICK, DENSITY, OPAQUE, SKY_DEPTH
from worldclone.models.scene.voxels.marching import f32, kernel, u64
from worldclone.models.scene.voxels.packets import (
    RAYS,
    Packet,
    gather_pairs,
    read,
    real,
    root,
    some,
    where,
    whole,
    write,
)

Triple = tuple[Any, Any, Any]
Span = tuple[Packet, Packet]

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
        tall = _tile_height(directions)
        rows, columns = (
            np.arange(n + -n % side).clip(max=n - 1).reshape(-1, side)
            for n, side in ((height, tall), (width, RAYS // tall))
        )
        pixels = (rows[:, None, :, None] * width + columns[:, None]).reshape(-1, RAYS)
        return Tiles(pixels.astype(np.uint32), directions.reshape(-1, 3)[pixels].mT.copy())


def _tile_height(directions: Values) -> int:
    """That which keeps a tile's rays closest together: a preview's rows may lie far apart."""
    height, width, _ = directions.shape
    down, across = np.ptp(directions[..., 2]) / height, np.ptp(directions[..., 1]) / width
    fitting = [tall for tall in (1, 2, 4, 8, 16) if tall <= height]
    return min(fitting, key=lambda tall: tall * down + RAYS // tall * across)


def draw(
    atlas: Atlas, mount: Values, poses: Values, tiles: Tiles
) -> tuple[NDArray[np.uint8], Values]:
    """Poses (N, 3 to 6) → colours (N, h·w, 3) and depths (N, h·w). `mount` is a `Pinhole`'s."""
    depths = np.empty((len(poses), tiles.pixels[-1, -1] + 1), np.float32)
    colours, full = np.empty((*depths.shape, 3), np.uint8), np.zeros((len(poses), 6), np.float32)
    full[:, : poses.shape[1]] = poses
    threads = max(1, min(torch.get_num_threads(), depths.size // THREAD_RAYS))
    shared = atlas, mount, full, tiles, colours, depths, threads
    in_threads(_draw, [(*shared, k, np.empty((4, RAYS), np.float32)) for k in range(threads)])
    return colours, depths


@kernel
def _draw(
    atlas: Atlas,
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
            _trace(atlas, origin, (dx, dy, a * ahead[2] + b * left[2] + c * up[2]), drawn)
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
    heading, pitch, roll = pose[2] + mount[2], pose[3] + mount[3], pose[5] + mount[4]
    ch, cp, cr = math.cos(heading), math.cos(pitch), math.cos(roll)
    sh, sp, sr = math.sin(heading), math.sin(pitch), math.sin(roll)
    left = -cr * sh - sr * ch * sp, cr * ch - sr * sh * sp, sr * cp
    up = sr * sh - cr * ch * sp, -sr * ch - cr * sh * sp, cr * cp
    return (x, y, pose[4]), (ch * cp, sh * cp, sp), left, up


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
def _slab(low: Packet, high: Packet, inverse: Packet, span: Span) -> Span:
    """Narrows a span of samples to those from `low` to `high` beyond the start, along one axis."""
    ahead = inverse > 0
    first, last = where(ahead, low, high) * inverse, where(ahead, high, low) * inverse
    return _most(first, span[0]), _least(last, span[1])


@inlined
def _ceiling(values: Packet) -> Packet:
    return where(real(whole(values)) < values, real(whole(values) + 1), real(whole(values)))


@inlined
def _place(atlas: Atlas, level: int, start: Triple, ray: Triple, k: Packet) -> Triple:
    """Rounding, or a ray that is not finite, must not lead outside the level's box."""
    return (
        _least(_most(start[0] + k * ray[0], 0), atlas.bounds[level, 1, 0]),
        _least(_most(start[1] + k * ray[1], 0), atlas.bounds[level, 1, 1]),
        _least(_most(start[2] + k * ray[2], 0), atlas.bounds[level, 1, 2]),
    )


@inlined
def _look_up(atlas: Atlas, level: int, place: Triple) -> tuple[Triple, Packet, Packet]:
    """The lowest corners of the places' bricks, and their two numbers in `bricks`."""
    i, j, k = whole(place[0]) >> 2, whole(place[1]) >> 2, whole(place[2]) >> 2
    entry = (i * atlas.shape[level, 1] + j) * atlas.shape[level, 2] + k
    row, box = gather_pairs(atlas.bricks, entry << 1, 2 * atlas.starts[level])
    return (real(i << 2), real(j << 2), real(k << 2)), row, box


@inlined
def _cross(
    corner: Triple, start: Triple, inverse: Triple, row: Packet, box: Packet, span: Span
) -> tuple[Span, Packet]:
    """The part of a span within the bricks' boxes, and where the rays leave the space that is
    otherwise empty."""
    clear, beyond = real(_most(-1 - row, 0) * BRICK), span[1]
    for axis in range(3):
        base, digits = corner[axis] - start[axis], box >> 6 * axis
        span = _slab(base + real(digits & 7), base + real(digits >> 3 & 7), inverse[axis], span)
        beyond = _slab(base - clear, base + (clear + BRICK), inverse[axis], (beyond, beyond))[1]
    return span, beyond


@inlined
def _sides(place: Packet, corner: Packet) -> tuple[Packet, Packet, Packet]:
    """Along one axis of a brick: the cell, and the weights of its two vertices."""
    cell = whole(_least(_most(place - corner, 0), BRICK - 1))
    share = place - corner - real(cell)
    return cell, 1 - share, share


@inlined
def _corners(atlas: Atlas, row: Packet, corner: Triple, place: Triple) -> tuple[Any, Any, Packet]:
    """The eight voxels about each place, their weights, and whether the cell is filled."""
    i, west, east = _sides(place[0], corner[0])
    j, south, north = _sides(place[1], corner[1])
    k, below, above = _sides(place[2], corner[2])
    base = _most(row, 0) * ROW
    at = base + (i * ACROSS + j) * ACROSS + k
    voxels = (
        gather_pairs(atlas.rows, at, 0)
        + gather_pairs(atlas.rows, at, ACROSS)
        + gather_pairs(atlas.rows, at, ACROSS * ACROSS)
        + gather_pairs(atlas.rows, at, ACROSS * ACROSS + ACROSS)
    )
    a, b, c, d = west * south, west * north, east * south, east * north
    weights = a * below, a * above, b * below, b * above, c * below, c * above, d * below, d * above
    low, high = gather_pairs(atlas.rows, base, FILLED)
    return voxels, weights, where(i < 2, low, high) >> ((i & 1) << 4 | j << 2 | k) & 1 > 0


@inlined
def _interpolate(voxels: Any, weights: Any, channel: int) -> Packet:
    """From -127 to 127."""
    total = real(voxels[0] << 24 - 8 * channel >> 24) * weights[0]
    for k in range(1, 8):
        total = total + real(voxels[k] << 24 - 8 * channel >> 24) * weights[k]
    return total


@inlined
def _add(colour: Triple, voxels: Any, weights: Any, share: Packet) -> Triple:
    return (
        colour[0] + share * _interpolate(voxels, weights, 0),
        colour[1] + share * _interpolate(voxels, weights, 1),
        colour[2] + share * _interpolate(voxels, weights, 2),
    )


@inlined
def _trace(atlas: Atlas, origin: Triple, ray: Triple, drawn: Values) -> None:
    """Fills `drawn` (4, RAYS) with red, green and blue from 0 to 255, and the median depth."""
    dx, dy, dz = ray
    inverse = _inverse(dx), _inverse(dy), _inverse(dz)
    zero, sky, bounds = where(dx > 0, 0, 0), len(atlas.cell) - 1, atlas.bounds
    colour, light, median = (zero, zero, zero), zero + 1, zero + SKY_DEPTH
    for level in range(sky):
        size, last = atlas.cell[level], f32(atlas.samples[level, 1])
        start = (
            origin[0] * (f32(1) / size) + dx * 0.5 - bounds[level, 0, 0],
            origin[1] * (f32(1) / size) + dy * 0.5 - bounds[level, 0, 1],
            origin[2] * (f32(1) / size) + dz * 0.5 - bounds[level, 0, 2],
        )
        span = zero + atlas.samples[level, 0], zero + last
        for axis in range(3):
            span = _slab(0 - start[axis], bounds[level, 1, axis] - start[axis], inverse[axis], span)
        k, end = _ceiling(_least(span[0], last)), span[1]
        while some((k < end) & (light >= OPAQUE)):
            going = (k < end) & (light >= OPAQUE)
            corner, row, box = _look_up(atlas, level, _place(atlas, level, start, ray, k))
            (enter, leave), beyond = _cross(corner, start, inverse, row, box, (k, end))
            enter = _ceiling(_least(enter, last))
            k = where(enter < leave, enter, real(whole(_most(beyond, k))) + 1)
            # Rays that have found a box wait for the others, so that all interpolate together.
            found = going & (enter < leave)
            if some(going & (enter >= leave) & (k < end)) or not some(found):
                continue
            voxels, weights, filled = _corners(
                atlas, row, corner, _place(atlas, level, start, ray, k)
            )
            density = _most(_interpolate(voxels, weights, 3), 0) * (DENSITY / 127)
            density = where(found & filled, density, 0)
            if some(density > 0):
                left = light / (1 + density * (1 + density * 0.5))
                left = where(left >= OPAQUE, left, 0)
                colour = _add(colour, voxels, weights, light - left)
                median = where((density > 0) & (light > 0.5), (k + 0.5) * size, median)
                light = left
            k = k + 1
        if not some(light >= OPAQUE):
            break
    if some(light >= OPAQUE):
        centre = zero - bounds[sky, 0, 0], zero - bounds[sky, 0, 1], zero - bounds[sky, 0, 2]
        radius = atlas.samples[sky, 1] / root(dx * dx + dy * dy + dz * dz)
        place = _place(atlas, sky, centre, ray, radius)
        corner, row, _ = _look_up(atlas, sky, place)
        voxels, weights, filled = _corners(atlas, row, corner, place)
        shown = (light >= OPAQUE) & (row >= 0) & filled
        colour = _add(colour, voxels, weights, where(shown, light, 0))
    for channel in range(3):
        write(drawn, channel, _least(_most(colour[channel] * (127.5 / 127) + 128, 0), 255))
    write(drawn, 3, where(light > 0.5, SKY_DEPTH, median))
