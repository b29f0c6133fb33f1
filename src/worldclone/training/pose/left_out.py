"""Telling the user which steps of the data are not on the map."""

from typing import Any

import numpy as np

from worldclone import progress
from worldclone.survey.frontend.frames import FrameCache
from worldclone.survey.geometry.se2 import Mask
from worldclone.training.data.dataset import TrainingSet

MOST_SAID, MOST_NOTED = 12, 1000


def left_out(cache: FrameCache, used: Mask, dataset: TrainingSet) -> list[list[int]]:
    """The episode, the first step and the last step of each stretch, the longest first. `used`
    (N,) marks the steps that are on the map."""
    episodes, frames = cache.sources[(cache.actions >= 0) & ~used].T
    breaks = np.flatnonzero((np.diff(episodes) != 0) | (np.diff(frames) != 1)) + 1
    stretches = [
        [dataset.number(own[0]), int(steps[0]), int(steps[-1])]
        for own, steps in zip(np.split(episodes, breaks), np.split(frames - 1, breaks), strict=True)
        if len(own)
    ]
    return sorted(stretches, key=lambda each: each[1] - each[2])[:MOST_NOTED]


def say_left_out(notes: dict[str, Any]) -> None:
    if stretches := notes["left_out"]:
        named = [
            f"episode {episode}, "
            + (f"steps {first} to {last}" if last > first else f"step {last}")
            for episode, first, last in sorted(stretches[:MOST_SAID])
        ]
        if len(stretches) > MOST_SAID:
            named.append('shorter stretches, which info.notes["survey"]["left_out"] lists')
        progress.say(f"Left out, since they have no sure place on the map: {'; '.join(named)}.")
