"""How predicted frames are judged: by the evaluation, and by training on its held-out walks."""

import numpy as np

from worldclone.data.episode import Floats, Frames

CONTEXT, HORIZON = 15, 48
"""True frames that a rollout is given, and steps that it then predicts."""
HALF_RANGE = 127.5
"""Pixel values per unit on the scale [-1, 1]."""
RUNNING_FRAMES = 10
FAITHFUL_SHARE = 0.25
"""Of the mean frame's error: a rollout whose running error passes it is lost."""
CHUNK_VALUES = 1 << 20


def frame_errors(predicted: Frames | Floats, true: Frames) -> Floats:
    """(N, H, W, 3) or one frame for all, and (N, H, W, 3) → the MSE on [-1, 1] of each, (N,)."""
    guesses = np.broadcast_to(predicted, true.shape)
    errors = np.empty(len(true))
    chunk = max(1, CHUNK_VALUES // true[0].size)
    for start in range(0, len(true), chunk):
        part = slice(start, start + chunk)
        difference = np.subtract(guesses[part], true[part], dtype=np.float32)
        errors[part] = np.square(difference, out=difference).mean((1, 2, 3))
    return errors / HALF_RANGE**2
