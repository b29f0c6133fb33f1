"""A bounded sample of a recording in small pictures, so that checking takes seconds at most."""

from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import Actions
from worldclone.data.frames import resize
from worldclone.data.recording import Recording

SIDE_PIXELS = 32
MAX_FRAMES = 6000
MAX_BYTES = 512 << 20
MAX_EPISODES = 300
CLIP_FRAMES = 200
"""Of each episode, unless there are too few episodes to fill the sample so."""


class Clip(NamedTuple):
    """The start of an episode."""

    frames: NDArray[np.float32]
    """(T+1, 32, 32, 3) from 0 to 255, whatever the aspect."""
    actions: Actions


def draw_sample(recording: Recording) -> list[Clip]:
    """The same clips every time, from all over the recording."""
    left = min(MAX_FRAMES, MAX_BYTES // (3 * prod(recording.size)))
    longest = max(CLIP_FRAMES, left // len(recording))
    # Skipping pixels first keeps large frames quick, and leaves enough to average over.
    rows, columns = (max(1, side // (4 * SIDE_PIXELS)) for side in recording.size)
    chosen = {}
    for index in np.random.default_rng(0).permutation(len(recording))[:MAX_EPISODES].tolist():
        if left < 2:
            break
        frames = recording.first_frames(index, min(longest, left))[:, ::rows, ::columns]
        small = resize(frames, (SIDE_PIXELS, SIDE_PIXELS)).astype(np.float32)
        chosen[index] = Clip(small, recording.actions[index][: len(frames) - 1])
        left -= len(frames)
    return [chosen[index] for index in sorted(chosen) if len(chosen[index].actions)]
