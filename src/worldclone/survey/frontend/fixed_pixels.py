"""Finding what is fixed to the lens, as the pixels that stay the same wherever the agent goes."""

import numpy as np
import torch
from scipy import ndimage

from worldclone.data.episode import Frames
from worldclone.models.scene.overlay import Overlay

STILL, SHARP_EDGE = 0.06, 0.3
"""Shares of a lively pixel's standard deviation: the most that a fixed pixel has, and the least
that those beside a fixed region have. A plain sky stays the same too, but has no sharp edge."""
LEAST_WINDOW = 0.05
"""A share of the picture. A smaller region that changes amid fixed pixels is a read-out."""
LEAST_OPACITY = 0.2


def find_overlay(frames: Frames) -> Overlay | None:
    """From a sample (N, H, W, 3) of all the frames. None if nothing is fixed."""
    mean, sigma = frames.mean(0), np.sqrt(frames.var(0, np.float32).mean(2))
    lively = np.quantile(sigma, 0.75)
    windows, _ = ndimage.label(sigma > STILL * lively, np.ones((3, 3)))
    large = np.bincount(windows.flatten()) >= LEAST_WINDOW * windows.size
    regions, count = ndimage.label((windows == 0) | ~large[windows])
    fixed = np.zeros(sigma.shape, bool)
    for label in range(1, count + 1):
        distances = ndimage.distance_transform_cdt(regions != label)
        beside = sigma[(distances == 2) & (regions == 0)]
        if len(beside) and np.median(beside) > SHARP_EDGE * lively:
            fixed |= regions == label
    covered = ndimage.binary_dilation(fixed, np.ones((3, 3)))
    if not fixed.any() or covered.all():
        return None

    # A pixel on the edge is a blend, whose colours span less than those of the nearest clear one.
    near = tuple(ndimage.distance_transform_edt(covered, return_indices=True)[1])
    spans = np.ptp(frames, axis=0).mean(2) + 1e-3
    opacity = np.where(fixed, 1, 1 - spans / spans[near])[..., None]
    colours = (mean - (1 - opacity) * mean[near]).clip(0, 255 * opacity.clip(min=0))
    overlay = Overlay(frames.shape[1:3])
    overlay.layer.copy_(torch.from_numpy(np.dstack([colours, opacity]) * (opacity > LEAST_OPACITY)))
    return overlay
