"""The one resizing rule: each new pixel is the mean of the area that it covers."""

import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import Frames

Size = tuple[int, int]
"""Height and width in pixels."""

CHUNK_VALUES = 1 << 21


def fit_size(size: Size, longer_side: int) -> Size:
    """The size of the same aspect whose longer side is `longer_side`."""
    scale = longer_side / max(size)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resize(frames: Frames, size: Size) -> Frames:
    """(..., H, W, 3) → (..., *size, 3)."""
    *leading, height, width, _ = frames.shape
    if (height, width) == tuple(size):
        return frames
    rows = _coverage(height, size[0])
    columns = _coverage(width, size[1]).T
    # Sums of whole numbers are exact in any order, so the bytes do not depend on the threads.
    area = int(rows[0].sum() * columns[:, 0].sum())
    exact = np.float32 if 255 * area < 1 << 24 else np.float64
    rows, columns = rows.astype(exact), columns.astype(exact)
    flat = frames.reshape(-1, height, width * 3)
    out = np.empty((len(flat), *size, 3), np.uint8)
    chunk = max(1, CHUNK_VALUES // (3 * max(height, size[0]) * max(width, size[1])))
    for start in range(0, len(flat), chunk):
        part = (rows @ flat[start : start + chunk].astype(exact)).reshape(-1, width, 3)
        part = part.transpose(0, 2, 1).reshape(-1, width) @ columns / area
        out[start : start + chunk] = np.rint(part).reshape(-1, size[0], 3, size[1]).swapaxes(2, 3)
    return out.reshape(*leading, *size, 3)


def _coverage(old: int, new: int) -> NDArray[np.float64]:
    """(new, old): how much of each new pixel each old one fills, in whole parts."""
    edges, cells = np.arange(new + 1)[:, None] * old, np.arange(old) * new
    overlap = np.minimum(edges[1:], cells + new) - np.maximum(edges[:-1], cells)
    return overlap.clip(min=0) / np.gcd(old, new)
