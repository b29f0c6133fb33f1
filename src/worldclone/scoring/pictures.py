"""How alike two pictures are: PSNR and SSIM."""

from functools import cache

import numpy as np

from worldclone.data.episode import Floats, Frames
from worldclone.data.protocol import HALF_RANGE

ROUNDING_MSE = 1 / 12 / HALF_RANGE**2
"""Of rounding to whole grey levels. It caps the PSNR of a frame at 58.9 dB."""
WINDOW_PIXELS, SIGMA_PIXELS = 11, 1.5
C1, C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
CHUNK_VALUES = 1 << 16
"""So that the moments stay in the cache."""


def psnr(errors: Floats) -> Floats:
    """The MSE of frames on [-1, 1] → their PSNR in dB."""
    return 10 * np.log10(2**2 / np.maximum(errors, ROUNDING_MSE))


def ssim(predicted: Frames | Floats, true: Frames) -> Floats:
    """(N, H, W, 3) or one frame for all, and (N, H, W, 3) → (N,), as in Wang et al. (2004)."""
    guesses = np.broadcast_to(predicted, true.shape)
    rows, columns = _windows(true.shape[1]), _windows(true.shape[2]).T
    chunk, scores = max(1, CHUNK_VALUES // true[0].size), np.empty(len(true))
    for start in range(0, len(true), chunk):
        part = slice(start, start + chunk)
        # Centred, so that float32 keeps the variances.
        x, y = (
            np.subtract(frames[part].transpose(0, 3, 1, 2), HALF_RANGE, dtype=np.float32, order="C")
            for frames in (guesses, true)
        )
        mean_x, mean_y, squares, product = (
            rows @ values @ columns for values in (x, y, x * x + y * y, x * y)
        )
        covariance, variances = product - mean_x * mean_y, squares - mean_x**2 - mean_y**2
        mean_x, mean_y = mean_x + HALF_RANGE, mean_y + HALF_RANGE
        luminance = (2 * mean_x * mean_y + C1) / (mean_x**2 + mean_y**2 + C1)
        scores[part] = (luminance * (2 * covariance + C2) / (variances + C2)).mean((1, 2, 3))
    return scores


@cache
def _windows(side: int) -> Floats:
    """A row of Gaussian weights for each place where the window fits. A short side shortens it."""
    width = min(WINDOW_PIXELS, side)
    offsets = np.arange(side) - np.arange(side - width + 1)[:, None] - (width - 1) / 2
    weights = np.exp(-((offsets / SIGMA_PIXELS) ** 2) / 2) * (np.abs(offsets) < width / 2)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)
