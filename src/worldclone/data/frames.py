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
    flat = frames.reshape(-1, height, width * 3)
    out = np.empty((len(flat), *size, 3), np.uint8)
    chunk = max(1, CHUNK_VALUES // (3 * max(height, size[0]) * max(width, size[1])))
    for start in range(0, len(flat), chunk):
        part = (rows @ flat[start : start + chunk].astype(np.float32)).reshape(-1, width, 3)
        part = part.transpose(0, 2, 1).reshape(-1, width) @ columns
        out[start : start + chunk] = np.rint(part).reshape(-1, size[0], 3, size[1]).swapaxes(2, 3)
    return out.reshape(*leading, *size, 3)


def _coverage(old: int, new: int) -> NDArray[np.float32]:
    """(new, old): the share of each new pixel that each old one fills."""
    edges = np.linspace(0, old, new + 1)[:, None]
    cells = np.arange(old)
    overlap = np.minimum(edges[1:], cells + 1) - np.maximum(edges[:-1], cells)
    return (overlap.clip(min=0) * new / old).astype(np.float32)
