"""What the pose methods keep of a corpus: every frame small, and as many as fit in full."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from worldclone import progress
from worldclone.data.episode import Floats
from worldclone.models.features import THUMBNAIL_SIDE, changes, thumbnails
from worldclone.survey.walks import Indices, Mask
from worldclone.training.corpus import Corpus

FRAME_BYTES = 768 << 20
LEG_STEPS = 512
"""A longer episode is cut into legs, so that a small error in the motions stays small."""
FEWEST_LEGS = 128
"""Or shorter legs, down to an eighth of that length: frames are matched between legs."""


@dataclass(frozen=True)
class Footage:
    """N frames, leg after leg."""

    small: Tensor
    """uint8 (N, 3, s, s)."""
    actions: Indices
    """(N,) the action into each frame; -1 where a leg starts."""
    changes: Floats
    """(N,) from the frame before."""
    kept: Indices
    """(n,) the frames that `frames` holds."""
    frames: Tensor
    """uint8 (n, H, W, 3)."""
    poses: Floats | None
    """(N, 3), for the oracle alone."""

    def part(self, chosen: Mask) -> "Footage":
        """Some whole legs, by their frames (N,)."""
        held = chosen[self.kept]
        kept, frames = (chosen.cumsum() - 1)[self.kept[held]], self.frames[torch.from_numpy(held)]
        small, poses = self.small[torch.from_numpy(chosen)], self.poses
        poses = None if poses is None else poses[chosen]
        return Footage(small, self.actions[chosen], self.changes[chosen], kept, frames, poses)


def read_footage(corpus: Corpus, max_frames: int) -> Footage:
    """One pass. Of more than `max_frames`, legs spread evenly over the corpus are read."""
    total = sum(len(actions) for actions in corpus.actions)
    longest = np.clip(total // FEWEST_LEGS, LEG_STEPS // 8, LEG_STEPS)
    legs = [
        (index, first, last)
        for index, actions in enumerate(corpus.actions)
        for first, last in pairwise(
            np.linspace(0, len(actions), 1 - (-len(actions) // longest)).astype(int)
        )
    ]
    legs = [legs[i] for i in evenly(len(legs), max(1, len(legs) * max_frames // max(1, total)))]
    count = sum(last + 1 - first for _, first, last in legs)
    kept = evenly(count, FRAME_BYTES // (3 * corpus.size[0] * corpus.size[1]))

    small = torch.empty(count, 3, THUMBNAIL_SIDE, THUMBNAIL_SIDE, dtype=torch.uint8)
    frames = torch.empty(len(kept), *corpus.size, 3, dtype=torch.uint8)
    actions, changed, poses = np.full(count, -1), np.zeros(count), []
    start, open_index = 0, -1
    for index, first, last in progress.track(legs, "reading"):
        if index != open_index:
            episode, open_index = corpus[index], index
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
    return Footage(small, actions, changed, kept, frames, np.concatenate(poses) if poses else None)


def evenly(count: int, most: int) -> Indices:
    return np.arange(min(count, most)) * count // max(1, min(count, most))
