"""What the decoder's two networks are fed, in compiled loops, for drawing on a CPU.

For one frame, PyTorch spends most of its time on starting some 200 small operations. These loops
repeat `SceneDecoder.cast` and `shade`, and `Veil.forward`. A test holds them to the same picture.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from worldclone.models.scene import veil, walls
from worldclone.models.scene.pixels import ONE, ZERO, Values, cell, clamp, look_up

Indices = NDArray[np.int64]

LIGHTING_INPUTS = 7
NO_MASS = np.float32(1e-8)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def place(poses: Values, offset: Values, yaw: float, reach: float) -> tuple[Values, Values]:
    """(B, 3) → the cameras' origins in map units and their axes, each (B, 2)."""
    origins, ahead = np.empty((2, len(poses), 2), np.float32)
    for b, (x, y, heading) in enumerate(poses):
        cos, sin = np.cos(heading), np.sin(heading)
        origins[b, 0] = (x + offset[0] * cos - offset[1] * sin) / reach
        origins[b, 1] = (y + offset[0] * sin + offset[1] * cos) / reach
        ahead[b, 0], ahead[b, 1] = np.cos(heading + yaw), np.sin(heading + yaw)
    return origins, ahead


@numba.njit(cache=True, nogil=True, error_model="numpy")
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
                row, column = cell(ZERO, 1), cell(along[b, r], level.shape[2])
                for c in range(count):
                    inputs[b, r, c] += look_up(level, c, row, column)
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


@numba.njit(cache=True, nogil=True, fastmath={"contract", "arcp"}, error_model="numpy")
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
    """Rays that end at depths (B, R+1) in a `shade` → the veil's inputs (B, W, inputs)."""
    count, side = codes.shape[:2]
    inputs = np.empty((len(origins), len(columns), 2 * (count + 9) + 9), np.float32)
    spacing = np.sqrt(depths) * np.float32(4 * veil.FARTHEST**0.5 / len(depths))
    for b in range(len(origins)):
        (x, y), (cos, sin) = origins[b], ahead[b]
        for w, r in enumerate(columns):
            dx, dy, end, out = cos + rays[r] * sin, sin - rays[r] * cos, ends[b, r], inputs[b, w]
            for layer in range(2):
                masses, total, depth, clear = ZERO, ZERO, ZERO, ONE
                for s, at in enumerate(depths):
                    share = clamp((end - at) / spacing[s], ZERO, ONE)
                    share, mass = ONE - share if layer else share, NO_MASS
                    if share > 0:
                        row, column = cell(y + at * dy, side), cell(x + at * dx, side)
                        mass += look_up(density, layer, row, column) * share * spacing[s]
                    total += mass * clear
                    depth += mass * clear * at
                    masses += mass
                    if share > 0:
                        clear = np.exp(-masses)
                depth /= total
                row, column = cell(y + depth * dy, side), cell(x + depth * dx, side)
                for c in range(count):
                    out[2 * c + layer] = look_up(codes, c, row, column)
                phase, things = np.log(depth), out[2 * count + layer :: 2]
                things[0], things[1] = total, np.log(masses) * 0.3
                things[2], things[3] = phase / 2 + 1, 0.03 / (depth + 0.03)
                things[4], things[5] = np.sin(2 * phase), np.cos(2 * phase)
                things[6], things[7] = np.sin(5 * phase), np.cos(5 * phase)
                things[8] = depth / max(end, 0.02) * 0.2
            length, rest = np.hypot(dx, dy), out[-9:]
            rest[0], rest[1], rest[2], rest[3] = dx / length, dy / length, x, y
            rest[4], rest[5] = np.log(end) / 2 + 1, length
            rest[6], rest[7], rest[8] = shade[0, b, r], shade[1, b, r], shade[2, b, r]
    return inputs
