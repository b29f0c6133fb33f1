"""`Volume.forward` as one compiled loop, for a CPU.

All rows of a fan pass over the same ground. So each sample blends its four pillars once, and
skips every row if they are empty. A test holds this and PyTorch to the same results.
"""

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from worldclone.models.scene.compiled import Values

CHANNELS = 4
"""Red, green, blue, and a density that is clear up to 0 and opaque from 1."""
LAYERS = 255
"""The most that a pillar reaches above the ground."""
# Numba would turn every sum with a plain literal into double precision.
ZERO, HALF, ONE, TWO, SIX, CEILING = map(np.float32, (0, 0.5, 1, 2, 6, LAYERS))
OPAQUE = np.float32(1e-5)
"""A ray ends when less than this share of the light gets through."""


def march(*given: Tensor) -> Tensor:
    """As `march_all`."""
    return torch.from_numpy(_march(*(x.detach().contiguous().numpy() for x in given)))


@numba.njit(inline="always")
def _clamp(value: np.float32, low: np.float32, high: np.float32) -> np.float32:
    # In this order NaN comes out as `low`, so no pose can lead to an index outside a grid.
    return min(value, high) if value > low else low


@numba.njit(inline="always")
def _cell(place: np.float32, count: np.float32) -> tuple[int, np.float32]:
    """In cells from the edge → the first of the two cells about it, and the second one's share."""
    index = _clamp(place - HALF, ZERO, count - TWO)
    return int(index), index - np.float32(int(index))


@numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc", "arcp"}, error_model="numpy")
def _march(
    pillars: NDArray[np.int32],
    samples: Values,
    stored_voxels: Values,
    origins: Values,
    directions: Values,
    slopes: Values,
    eyes: Values,
) -> Values:
    voxels, eye = stored_voxels.reshape(-1), eyes[0]
    picture = np.zeros((*directions.shape[:2], len(slopes), CHANNELS), np.float32)
    # The blend of four pillars, from one layer below the ground.
    profile, corners = np.zeros(CHANNELS * (LAYERS + 2), np.float32), np.empty(4, np.uint64)
    for b, r in np.ndindex(picture.shape[:2]):
        x, y, dx, dy = origins[b, 0], origins[b, 1], directions[b, r, 0], directions[b, r, 1]
        sums = picture[b, r]
        sums[:, 3] = ONE
        top, bottom = 0, len(slopes) - 1
        for s in range(samples.shape[1]):
            depth, scale, side = samples[0, s], samples[1, s], samples[2, s]
            i, across = _cell((x + depth * dx) * scale, side)
            j, along = _cell((y + depth * dy) * scale, side)
            first, low, high = int(samples[3, s]) + j * int(side) + i, LAYERS, 0
            for k in range(4):
                corners[k] = corner = np.uint64(first + k % 2 + k // 2 * int(side))
                low, high = min(low, pillars[corner, 0]), max(high, pillars[corner, 1])
            if low >= high:
                continue
            while top <= bottom and sums[top, 3] < OPAQUE:
                top += 1
            while top <= bottom and sums[bottom, 3] < OPAQUE:
                bottom -= 1
            if top > bottom:
                break
            # In layers, and so that layer k lies at k + 1.
            level, rise = eye * scale + HALF, depth * scale
            low = max(low, int(_clamp(level + rise * slopes[bottom] - ONE, ZERO, CEILING)))
            high = min(high, int(_clamp(level + rise * slopes[top] + ONE, ZERO, CEILING)))
            if low >= high:
                continue
            for n in range(np.uint64(CHANNELS * low), np.uint64(CHANNELS * (high + 2))):
                profile[n] = ZERO
            for k in range(4):
                share = (across if k % 2 else ONE - across) * (along if k // 2 else ONE - along)
                own, stored, count = _overlap(pillars, corners[k], low, high)
                for n in range(count):
                    profile[own + n] += share * voxels[stored + n]

            lowest, highest = np.float32(low), np.float32(high + 1)
            for row in range(np.uint64(top), np.uint64(bottom + 1)):
                height, light = level + rise * slopes[row], sums[row, 3]
                if not lowest < height < highest or light < OPAQUE:
                    continue
                up, under = height - np.float32(int(height)), np.uint32(CHANNELS * int(height))
                density = profile[under + 3] + up * (profile[under + 7] - profile[under + 3])
                if density <= 0:
                    continue
                density = min(density, ONE)
                # Opacity is the smoothstep of the density, which ends a ray with no exponential.
                clear = (ONE - density) * (ONE - density) * (ONE + TWO * density)
                weight = light * (ONE - clear)
                sums[row, 3] = light * clear
                for c in range(3):
                    step = profile[under + 4 + c] - profile[under + c]
                    colour = profile[under + c] + up * step
                    sums[row, c] += weight * colour
    return picture


@numba.njit(inline="always")
def _overlap(
    pillars: NDArray[np.int32], pillar: np.uint64, low: int, high: int
) -> tuple[np.uint64, np.uint64, np.uint64]:
    """A pillar's values within some layers: their start in the profile and among the voxels, and
    their number. Unsigned, which spares Numba its checks for indices that count from the end."""
    low, high = max(low, pillars[pillar, 0]), min(high, pillars[pillar, 1])
    own, stored, count = low + 1, pillars[pillar, 2] + low, max(high - low, 0)
    return np.uint64(CHANNELS * own), np.uint64(CHANNELS * stored), np.uint64(CHANNELS * count)
