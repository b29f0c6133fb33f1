"""How the picture moves from one frame to the next, in a few numbers."""

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float32]

REACH_PIXELS = 16
"""The largest slide that is looked for: half of the picture."""


def image_motion(frames: Values) -> Values:
    """(T+1, 32, 32, 3) → (T, 3): the slide sideways, the slide upwards, and the zoom.

    Each changes its sign when the two frames are swapped. So none tells what the scene looks like,
    from which a policy's next action could be guessed.
    """
    columns = _pooled(frames, 1)  # (T+1, width, bands × 3)
    rows = _pooled(frames, 2)
    return np.column_stack([_slide(columns), _slide(rows), _zoom(frames)])


def _pooled(frames: Values, axis: int) -> Values:
    """Averages `axis` down to 8 bands, and puts the other one first."""
    lines = np.moveaxis(frames, axis, 1)
    bands = lines.reshape(len(lines), 8, -1, *lines.shape[2:]).sum(2)
    return np.ascontiguousarray(bands.swapaxes(1, 2)).reshape(len(lines), bands.shape[2], -1)


def _slide(lines: Values) -> Values:
    """(T+1, N, values) → (T,): the offset at which lines match best, to a fraction of a pixel."""
    count = lines.shape[1]
    lines = lines - lines.mean((0, 1))
    energy = np.square(lines).sum(2)
    apart = energy[:-1, :, None] + energy[1:, None] - 2 * lines[:-1] @ lines[1:].swapaxes(1, 2)
    apart = np.sqrt(apart.clip(min=0))  # so that a few lines that match nothing do not decide
    offsets = np.arange(-min(REACH_PIXELS, count - 1), min(REACH_PIXELS, count - 1) + 1)
    cost = np.stack([apart.diagonal(offset, 1, 2).mean(1) for offset in offsets], 1)
    weights = ((cost.min(1, keepdims=True) + 1) / (cost + 1)) ** 8
    return (weights @ offsets / weights.sum(1)).astype(np.float32)


def _zoom(frames: Values) -> Values:
    """(T,): how far the change between frames agrees with growing from the centre, from −1 to 1."""
    grey = frames @ np.ones(3, np.float32)
    down, right = np.gradient(grey[1:] + grey[:-1], axis=(1, 2))
    away = np.linspace(-1, 1, frames.shape[1], dtype=np.float32)
    grown = (down * away[:, None] + right * away).reshape(len(down), -1)
    change = (grey[:-1] - grey[1:]).reshape(len(down), -1)
    scale = np.linalg.norm(grown, axis=1) * np.linalg.norm(change, axis=1)
    return np.einsum("tp,tp->t", grown, change) / (scale + 1)
