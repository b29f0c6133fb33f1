"""What the decoder's two networks are fed, in compiled loops, for drawing on a CPU.

For one frame, PyTorch spends most of its time on starting some 200 small operations. These loops
repeat `SceneDecoder.cast` and `shade`, and `ResidualField.forward`. A test holds them to the same
picture.
"""

import numpy as np
from numpy.typing import NDArray

from worldclone.models.scene import lanes, residual_field, walls
from worldclone.models.scene.compiled import Values, cell, clamp, exp, inlined, kernel, look_up
from worldclone.models.scene.lanes import WIDTH, Lanes, load, some_positive, spread, store

Indices = NDArray[np.int64]

LIGHTING_INPUTS = 7
NO_MASS = 1e-8


@kernel
def place(poses: Values, offset: Values, yaw: float, reach: float) -> tuple[Values, Values]:
    """(B, 3) → the cameras' origins in map units and their axes, each (B, 2)."""
    origins, ahead = np.empty((2, len(poses), 2), np.float32)
    for b, (x, y, heading) in enumerate(poses):
        cos, sin = np.cos(heading), np.sin(heading)
        origins[b, 0] = (x + offset[0] * cos - offset[1] * sin) / reach
        origins[b, 1] = (y + offset[0] * sin + offset[1] * cos) / reach
        ahead[b, 0], ahead[b, 1] = np.cos(heading + yaw), np.sin(heading + yaw)
    return origins, ahead


@kernel
def meet(
    table: Values,
    origins: Values,
    ahead: Values,
    rays: Values,
    found: tuple[Indices, Indices],
    wall_codes: Values,
    codes: tuple[Values, ...],
) -> tuple[Values, Values, Values, Values]:
    """What `sweep` found → the depths, along and split of `Hits`, and the shader's inputs."""
    met, corners = found
    depths, along = np.empty((2, *met.shape), np.float32)
    split = np.full(corners.shape, 0.5, np.float32)
    count = len(wall_codes)
    inputs = np.empty((*met.shape, count + LIGHTING_INPUTS), np.float32)
    for b in range(len(met)):
        (x, y), (cos, sin) = origins[b], ahead[b]
        for r, ray in enumerate(rays):
            wall, dx, dy = max(met[b, r], 0), cos + ray * sin, sin - ray * cos
            cx, cy, nx, ny, rx, ry, zero = table[:, wall]
            incidence, secant = dx * nx + dy * ny, 1 + ray * ray
            depth = ((cx - x) * nx + (cy - y) * ny) / min(incidence, -1e-4)
            depth = min(max(depth, walls.NEAREST), walls.FARTHEST)
            depths[b, r] = depth = walls.FARTHEST if met[b, r] < 0 else depth
            along[b, r] = (x + depth * dx) * rx + (y + depth * dy) * ry + zero
            for c in range(count):
                inputs[b, r, c] = wall_codes[c, wall]
            for level in codes:
                last = level.shape[2] - 1
                index = min((along[b, r] + 1) / 2, 1) * last if along[b, r] > -1 else 0
                left = min(int(index), last - 1)
                for c in range(count):
                    one, other = level[c, 0, left], level[c, 0, left + 1]
                    inputs[b, r, c] += one + (index - left) * (other - one)
            lighting = inputs[b, r, count:]
            lighting[0], lighting[1] = np.log(depth) / 2 + 1, np.log(abs(0.02 - incidence)) / 2
            lighting[2], lighting[3], lighting[4] = nx * cos + ny * sin, nx, ny
            lighting[5], lighting[6] = incidence / np.sqrt(secant), secant - 1
        for r, corner in enumerate(corners[b]):
            if corner >= 0:
                cx, cy = table[0, corner] - x, table[1, corner] - y
                seen_at = (cx * sin - cy * cos) / max(cx * cos + cy * sin, walls.NEAREST)
                split[b, r] = min(max((rays[r + 1] - seen_at) / (rays[r + 1] - rays[r]), 0), 1)
    return depths, along, split, inputs


@kernel
def pierce(
    origins: Values,
    ahead: Values,
    rays: Values,
    columns: Indices,
    ends: Values,
    shade: Values,
    density: Values,
    codes: Values,
    depths: Values,
) -> Values:
    """Rays that end at depths (B, R+1) in a `shade` → the veil's inputs (B, W, inputs).

    W is padded to whole lanes.
    """
    count, side = codes.shape[:2]
    inputs = np.empty((len(origins), len(columns), 2 * (count + 9) + 9), np.float32)
    own, out = np.empty((5, WIDTH), np.float32), np.empty((inputs.shape[2], WIDTH), np.float32)
    spacing = np.sqrt(depths) * np.float32(4 * residual_field.FARTHEST**0.5 / len(depths))
    for b in range(len(origins)):
        (x, y), (cos, sin) = origins[b], ahead[b]
        for first in range(0, len(columns), WIDTH):
            for k, r in enumerate(columns[first : first + WIDTH]):
                own[0, k], own[1, k] = rays[r], ends[b, r]
                own[2, k], own[3, k], own[4, k] = shade[b, r, 0], shade[b, r, 1], shade[b, r, 2]
            ray, end = load(own, (0, 0)), load(own, (1, 0))
            dx, dy = cos + ray * sin, sin - ray * cos
            for layer in range(2):
                mass, seen, depth = _march(density, layer, x, y, dx, dy, end, depths, spacing)
                row, column = cell(y + depth * dy, side), cell(x + depth * dx, side)
                for c in range(count):
                    store(out, (2 * c + layer, 0), look_up(codes, c, row, column))
                for k, thing in enumerate(_things(mass, seen, depth, end)):
                    store(out, (2 * (count + k) + layer, 0), thing)
            length = lanes.sqrt(dx * dx + dy * dy)
            rest = dx / length, dy / length, spread(x), spread(y), lanes.log(end) / 2 + 1, length
            for k, value in enumerate(rest):
                store(out, (len(out) - 9 + k, 0), value)
            for c in range(3):
                store(out, (len(out) - 3 + c, 0), load(own, (2 + c, 0)))
            for k in range(WIDTH):
                for i in range(len(out)):
                    inputs[b, np.uint64(first + k), i] = out[i, k]
    return inputs


@inlined
def _march(
    density: Values,
    layer: int,
    x: float,
    y: float,
    dx: Lanes,
    dy: Lanes,
    end: Lanes,
    depths: Values,
    spacing: Values,
) -> tuple[Lanes, Lanes, Lanes]:
    """The mass along each ray, how much of it is seen, and the mean depth of that."""
    masses, seen, depth, clear, side = spread(0), spread(0), spread(0), spread(1), density.shape[1]
    for s, at in enumerate(depths):
        share = clamp((end - at) / spacing[s], 0.0, 1.0)
        share, mass = 1 - share if layer else share, spread(NO_MASS)
        met = some_positive(share)
        if met:
            row, column = cell(y + at * dy, side), cell(x + at * dx, side)
            mass = lanes.maximum(look_up(density, layer, row, column) * share * spacing[s], mass)
        masses, seen, depth = masses + mass, seen + mass * clear, depth + mass * clear * at
        if met:
            clear = exp(0 - masses)
    return masses, seen, depth / seen


@inlined
def _things(mass: Lanes, seen: Lanes, depth: Lanes, end: Lanes) -> tuple[Lanes, ...]:
    phase = lanes.log(depth)
    sin, cos = lanes.sin(phase), lanes.cos(phase)
    sin2, cos2 = 2 * sin * cos, cos * cos - sin * sin
    sin4, cos4 = 2 * sin2 * cos2, cos2 * cos2 - sin2 * sin2
    sizes = seen, lanes.log(mass) * 0.3, phase / 2 + 1, 0.03 / (depth + 0.03)
    waves = sin2, cos2, sin4 * cos + cos4 * sin, cos4 * cos - sin4 * sin
    return sizes + waves + (depth / lanes.maximum(end, 0.02) * 0.2,)
