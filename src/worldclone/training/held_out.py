"""Rollouts of a new clone on the episodes that training held out."""

import numpy as np

from worldclone.clone import Clone
from worldclone.data.episode import Episode
from worldclone.data.protocol import (
    CONTEXT,
    HORIZON,
    frame_errors,
)

WINDOWS = 24


def held_out_error(clone: Clone, held_out: list[Episode]) -> dict[str, float] | None:
    """A quick rollout MSE to keep in the clone. None if no walk is long enough."""
    length = CONTEXT + HORIZON
    starts = [(e, t) for e in held_out for t in range(0, len(e) + 2 - length, HORIZON)]
    starts = starts[:: 1 + (len(starts) - 1) // WINDOWS or 1]
    if not starts:
        return None
    total, mean_frame = 0.0, np.mean([e.frames.mean(0) for e in held_out], 0)
    trivial = 0.0
    for episode, t in starts:
        actions = episode.actions[t : t + length - 1]
        actions = actions if clone.info.action_shape else np.array(clone.info.actions)[actions]
        past, future = np.split(episode.frames[t : t + length], [CONTEXT])
        predicted = clone.rollout(past[None], actions[None])[0]
        total += frame_errors(predicted, future).mean().item() / len(starts)
        trivial += frame_errors(mean_frame, future).mean().item() / len(starts)
    return {"rollout_mse": total, "mean_frame_mse": trivial, "windows": len(starts)}
