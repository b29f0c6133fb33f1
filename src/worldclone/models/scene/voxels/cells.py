"""Sets of grid cells, as sorted integer keys. Cell (x, y, z) lies between vertex (x, y, z) and
vertex (x + 1, y + 1, z + 1), and z runs fastest, so a vertex is followed by the one above it."""

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.int64]

BITS = 20
BIAS = 1 << BITS - 1
"""Coordinates lie within ± this."""
STRIDES = np.array([1 << 2 * BITS, 1 << BITS, 1])


def pack(coordinates: NDArray[np.integer]) -> Keys:
    """(n, 3) → (n,)."""
    x, y, z = coordinates.T.astype(np.int64) + BIAS
    return x << 2 * BITS | y << BITS | z


def unpack(keys: Keys) -> NDArray[np.int32]:
    """(n,) → (n, 3)."""
    parts = [(keys >> BITS * axis & 2 * BIAS - 1).astype(np.int32) for axis in (2, 1, 0)]
    return np.stack(parts, 1) - BIAS


def distinct(keys: Keys) -> Keys:
    """As `np.unique`, but in linear time where the keys are a few sorted runs."""
    keys = np.sort(keys, kind="stable")
    return keys[np.diff(keys, prepend=-1) > 0]


def common(one: Keys, other: Keys) -> Keys:
    both = np.sort(np.concatenate([one, other]), kind="stable")
    return both[1:][both[1:] == both[:-1]]


def dilate(keys: Keys, shifts: tuple[int, ...] = (-1, 0, 1)) -> Keys:
    for stride in STRIDES:
        keys = distinct(np.concatenate([keys + shift * stride for shift in shifts]))
    return keys


def vertices(cells: Keys) -> Keys:
    return dilate(cells, (0, 1))


def children(cells: Keys) -> Keys:
    """The same space, in cells of half the size."""
    return dilate(pack(2 * unpack(cells)), (0, 1))


def box(low: NDArray[np.integer], high: NDArray[np.integer]) -> Keys:
    """From `low` up to `high`, (3,) each, which is left out."""
    return pack(np.indices((high - low).tolist()).reshape(3, -1).T + low)


def sphere(radius: int) -> Keys:
    """The cells that a sphere about the origin touches."""
    side = np.arange(-radius - 1, radius + 1)
    near, far = (
        np.add.outer(np.add.outer(squares, squares), squares)
        for squares in (np.maximum(side, -side - 1) ** 2, np.maximum(side + 1, -side) ** 2)
    )
    return pack(np.argwhere((near <= radius**2) & (far >= radius**2)) + side[0])


def to_runs(cells: Keys) -> NDArray[np.int16]:
    """(n, 4): x, y and z of the lowest cell of each upright run, and its length."""
    first = np.flatnonzero(np.diff(cells, prepend=-1) != 1)
    return np.column_stack([unpack(cells[first]), np.diff(first, append=len(cells))]).astype(
        np.int16
    )


def from_runs(runs: NDArray[np.int16]) -> Keys:
    lengths = runs[:, 3].astype(np.int64)
    return np.repeat(pack(runs[:, :3]) + lengths - lengths.cumsum(), lengths) + np.arange(
        lengths.sum()
    )
