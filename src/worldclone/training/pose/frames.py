"""What the pose methods keep of a training set: every frame small, and as many as fit in full."""

from itertools import pairwise

import numpy as np
import torch

from worldclone import progress
from worldclone.models.features import THUMBNAIL_SIDE, changes, thumbnails
from worldclone.survey.frontend.frames import FrameCache
from worldclone.survey.geometry.se2 import Indices
from worldclone.training.data.dataset import TrainingSet

FRAME_BYTES = 768 << 20
SEGMENT_STEPS = 512
"""A longer episode is cut into segments, so that a small error in the motions stays small."""
FEWEST_SEGMENTS = 128
"""Or shorter segments, down to an eighth of that length: frames are matched between segments."""


def read_frames(dataset: TrainingSet, max_frames: int) -> FrameCache:
    """One pass. Of more than `max_frames`, segments spread evenly over the data are read."""
    total = sum(len(actions) for actions in dataset.actions)
    longest = np.clip(total // FEWEST_SEGMENTS, SEGMENT_STEPS // 8, SEGMENT_STEPS)
    segments = [
        (index, first, last)
        for index, actions in enumerate(dataset.actions)
        for first, last in pairwise(
            np.linspace(0, len(actions), 1 - (-len(actions) // longest)).astype(int)
        )
    ]
    segments = [
        segments[i]
        for i in evenly(len(segments), max(1, len(segments) * max_frames // max(1, total)))
    ]
    count = sum(last + 1 - first for _, first, last in segments)
    kept = evenly(count, FRAME_BYTES // (3 * dataset.size[0] * dataset.size[1]))

    small = torch.empty(count, 3, THUMBNAIL_SIDE, THUMBNAIL_SIDE, dtype=torch.uint8)
    frames = torch.empty(len(kept), *dataset.size, 3, dtype=torch.uint8)
    actions, changed, poses = np.full(count, -1), np.zeros(count), []
    start, open_index = 0, -1
    for index, first, last in progress.track(segments, "reading"):
        if index != open_index:
            episode, open_index = dataset[index], index
        own = torch.from_numpy(episode.frames[first : last + 1])
        stop = start + len(own)
        exact = thumbnails(own)
        small[start:stop] = exact.round()
        changed[start + 1 : stop] = changes(exact).numpy()
        actions[start + 1 : stop] = episode.actions[first:last]
        low, high = np.searchsorted(kept, [start, stop])
        frames[low:high] = own[kept[low:high] - start]
        if episode.poses is not None:
            poses.append(episode.poses[first : last + 1])
        start = stop
    return FrameCache(
        small, actions, changed, kept, frames, np.concatenate(poses) if poses else None
    )


def evenly(count: int, most: int) -> Indices:
    return np.arange(min(count, most)) * count // max(1, min(count, most))
