"""The voxels' gradient and their update on a CPU. `reference` gives the same by autograd."""

import numpy as np

from worldclone.models.scene.compiled import Values, clamp, inlined, mix
from worldclone.models.scene.lanes import Lanes, lane, load, minimum, sqrt, store, swap_halves
from worldclone.models.scene.voxels.grid import DENSITY, Grid
from worldclone.models.scene.voxels.marching import (
    ALPHA,
    ARRIVING,
    BEHIND,
    CELL,
    COLOUR,
    DEPTH,
    INVERSE,
    MEDIAN,
    RAY,
    UPPER,
    VOXEL,
    Wavefront,
    X,
    Y,
    Z,
    corner_pairs,
    f32,
    height_weights,
    kernel,
    launch,
    march,
    u64,
)
from worldclone.models.scene.voxels.reference import FORGETTING, Loss

RGB = np.array([1, 1, 1, 0] * 2, np.float32)


@inlined
def _sum4(values: Lanes) -> float:
    return (lane(values, 0) + lane(values, 1)) + (lane(values, 2) + lane(values, 3))


@inlined
def _dot(halves: Lanes, gradient: Lanes) -> float:
    return _sum4((halves + swap_halves(halves)) * gradient)


@kernel
def backpropagate(
    grid: Grid,
    voxels: Values,
    wave: Wavefront,
    origins: Values,
    directions: Values,
    targets: Values,
    loss: Loss,
    out: Values,
) -> None:
    """For one wavefront of rays (n, 3) and their colours. Each sample's voxel becomes its gradient.
    `out` (n, 7) gets the squared error and the gradients of the origin and the direction."""
    robust, compactness, damping = f32(loss[0]), f32(loss[1]), f32(loss[2])
    rays, samples, sky = wave.rays, wave.samples, len(grid.cell) - 1
    count = launch(wave, origins, directions, 0)
    march(grid, voxels, wave, count)
    for n in range(count):
        out[n] = 0
        for channel in range(3):
            residual = rays[n, COLOUR + channel] - targets[n, channel]
            out[n, 0] += residual * residual / f32(3)
            rays[n, INVERSE + channel] = rays[n, INVERSE + 4 + channel] = residual
    for level in range(sky, -1, -1):
        for j in range(wave.starts[level + 1] - 1, wave.starts[level] - 1, -1):
            i = u64(j)
            n, voxel = u64(wave.owners[i, RAY]), load(samples, (i, VOXEL))
            depth, alpha, light = samples[i, DEPTH], samples[i, ALPHA], samples[i, ARRIVING]
            by_colour = clamp(load(rays, (n, INVERSE)), -robust, robust) * load(RGB, (0,))
            median, passed = rays[n, MEDIAN], f32(1) - alpha
            cost = _sum4(voxel * by_colour) + compactness * abs(depth - median) / (depth + median)
            gain = cost - rays[n, BEHIND]
            rays[n, BEHIND] += alpha * gain
            by_density = (
                light
                * gain
                * passed
                * passed
                * f32(DENSITY)
                * (f32(1) + f32(DENSITY) * lane(voxel, 3))
            )
            gradient = by_colour * (alpha * light) + (1 - load(RGB, (0,))) * by_density
            near = min(depth / damping, f32(1))
            store(samples, (i, VOXEL), gradient * (near * near))
            if level < sky:
                x, y, weights = samples[i, X], samples[i, Y], height_weights(samples[i, Z])
                a, b, c, d = corner_pairs(grid, voxels, wave.owners[i, CELL])
                gradient /= grid.cell[level]
                rise = mix(mix(a, b, y), mix(c, d, y), x) * (2 * load(UPPER, (0,)) - 1)
                slopes = mix(c - a, d - b, y) * weights, mix(b - a, d - c, x) * weights, rise
                for axis in range(3):
                    slope = _dot(slopes[axis], gradient)
                    out[n, 1 + axis] += slope
                    out[n, 4 + axis] += slope * depth


@kernel
def scatter(grid: Grid, sums: Values, wave: Wavefront, level: int) -> None:
    """Adds the gradients of one level's samples to the `sums` of their voxels."""
    samples = wave.samples
    for i in range(u64(wave.starts[level]), u64(wave.starts[level + 1])):
        x, y, cell = samples[i, X], samples[i, Y], u64(wave.owners[i, CELL])
        gradient = load(samples, (i, VOXEL)) * height_weights(samples[i, Z])
        for k in range(4):
            at = u64(grid.corners[cell, k]), 0
            share = (x if k & 2 else f32(1) - x) * (y if k & 1 else f32(1) - y)
            store(sums, at, load(sums, at) + gradient * share)


@kernel
def update(
    grid: Grid,
    voxels: Values,
    sums: Values,
    squares: Values,
    wave: Wavefront,
    level: int,
    rates: Values,
    epsilons: Values,
) -> None:
    """Spends the `sums` of the voxels that one level of the wavefront touched."""
    rate, epsilon = load(rates, (0,)), load(epsilons, (0,))
    for i in range(u64(wave.starts[level]), u64(wave.starts[level + 1])):
        cell = u64(wave.owners[i, CELL])
        for k in range(4):
            at = u64(grid.corners[cell, k]), 0
            gradient, total = load(sums, at), load(squares, at)
            square = gradient * gradient
            total += square - total * minimum(square * 1e30, FORGETTING)
            moved = load(voxels, at) - rate * gradient / sqrt(total + epsilon)
            store(voxels, at, clamp(moved, -1, 1))
            store(squares, at, total)
            store(sums, at, 0)
