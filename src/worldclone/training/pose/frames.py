"""Reading a training set for the survey: first all frames as thumbnails, then the keyframes."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch

from worldclone import progress
from worldclone.data.episode import Frames
from worldclone.data.frames import Size, resize
from worldclone.models.features import THUMBNAIL_SIDE, changes, thumbnails
from worldclone.models.monocular_depth import PICTURE_SIDE
from worldclone.models.scene.overlay import Overlay
from worldclone.survey.config import SurveyConfig
from worldclone.survey.frontend.fixed_pixels import find_overlay
from worldclone.survey.frontend.frames import FrameCache
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import Indices
from worldclone.survey.reconstruction import Reconstruction
from worldclone.training.data.dataset import TrainingSet

FEWEST_SEGMENTS = 128
"""Or shorter segments, down to an eighth of their length: frames are matched between segments."""
SAMPLED_EPISODES, SAMPLED_FRAMES = 16, 512
"""In which to look for what is fixed to the lens."""


def read_frames(dataset: TrainingSet, max_frames: int, config: SurveyConfig) -> FrameCache:
    """Of more than `max_frames`, segments spread evenly over the data are read."""
    total, length = sum(len(actions) for actions in dataset.actions), config.segment_length
    longest = np.clip(total // FEWEST_SEGMENTS, length // 8, length)
    segments = [
        (index, first, last)
        for index, actions in enumerate(dataset.actions)
        for first, last in pairwise(
            np.linspace(0, len(actions), 1 - (-len(actions) // longest)).astype(int)
        )
    ]
    most = max(1, len(segments) * max_frames // max(1, total))
    segments = [segments[i] for i in evenly(len(segments), most)]
    count = sum(last + 1 - first for _, first, last in segments)

    overlay = find_overlay(_sample(dataset, sorted({index for index, _, _ in segments})))
    small = torch.empty(count, 3, THUMBNAIL_SIDE, THUMBNAIL_SIDE, dtype=torch.uint8)
    actions, changed, sources = np.full(count, -1), np.zeros(count), np.empty((count, 2), np.int64)
    space = None if isinstance(dataset.action_space, int) else dataset.action_space
    vectors = np.zeros((count, len(space.mean)), np.float32) if space else None
    start, open_index, poses, rests = 0, -1, [], []
    for index, first, last in progress.track(segments, "reading"):
        if index != open_index:
            episode, open_index = dataset[index], index
        exact = thumbnails(_erased(episode.frames[first : last + 1], overlay))
        stop = start + len(exact)
        small[start:stop] = exact.round()
        changed[start + 1 : stop] = changes(exact).numpy()
        actions[start + 1 : stop] = 0
        (actions if vectors is None else vectors)[start + 1 : stop] = episode.actions[first:last]
        sources[start:stop, 0], sources[start:stop, 1] = index, np.arange(first, last + 1)
        if episode.poses is not None:
            poses.append(episode.poses[first : last + 1])
        if episode.height_pitch is not None:
            rests.append(episode.height_pitch[first : last + 1])
        start = stop
    known = np.concatenate(poses) if poses else None
    kinds, (height, width) = len(dataset.action_numbers) or 1, dataset.size
    rest = np.concatenate(rests) if len(rests) == len(segments) else None
    return FrameCache(
        small,
        actions,
        kinds,
        changed,
        sources,
        known,
        overlay,
        space,
        vectors,
        rest,
        height / width,
    )


def read_pictures(dataset: TrainingSet, cache: FrameCache) -> torch.Tensor:
    """uint8 (N, PICTURE_SIDE, PICTURE_SIDE, 3) of all frames, for visual odometry."""
    return read_erased(dataset, cache, np.arange(len(cache.sources)), (PICTURE_SIDE, PICTURE_SIDE))


def read_erased(
    dataset: TrainingSet, cache: FrameCache, chosen: Indices, size: Size | None = None
) -> torch.Tensor:
    """uint8 (n, H, W, 3) of some frames in rising order, without what is fixed to the lens."""
    (episodes, numbers), size = cache.sources[chosen].T, size or dataset.size
    pictures = torch.empty(len(episodes), *size, 3, dtype=torch.uint8)
    for index in progress.track(np.unique(episodes).tolist(), "reading"):
        own = slice(*np.searchsorted(episodes, [index, index + 1]))
        frames = _erased(dataset[index].frames[numbers[own]], cache.overlay)
        pictures[own] = torch.from_numpy(resize(frames.numpy(), size))
    return pictures


def read_keyframes(
    dataset: TrainingSet, recon: Reconstruction, device: torch.device
) -> Reconstruction:
    """With an even sample of the registered frames that repeat no other, as many as fit."""
    wanted = np.flatnonzero(recon.usable() & recon.odometry.fresh)
    kept = wanted[evenly(len(wanted), keyframe_room(dataset, recon.config))]
    frames = read_erased(dataset, recon.cache, kept)
    return replace(recon, cache=replace(recon.cache, kept=kept, frames=frames.to(device)))


def keyframe_room(dataset: TrainingSet, config: SurveyConfig) -> int:
    return (config.keyframe_mebibytes << 20) // (3 * dataset.size[0] * dataset.size[1])


def _sample(dataset: TrainingSet, episodes: list[int]) -> Frames:
    chosen = evenly(len(episodes), SAMPLED_EPISODES)
    walks = (dataset[episodes[k]].frames for k in chosen)
    return np.concatenate([x[evenly(len(x), SAMPLED_FRAMES // len(chosen))] for x in walks])


def _erased(frames: Frames, overlay: Overlay | None) -> torch.Tensor:
    return torch.from_numpy(frames) if overlay is None else overlay.erase(torch.from_numpy(frames))


def sample_segments(odometry: Odometry, frames: int) -> Indices:
    """Spread evenly, and with about so many frames in all."""
    count = len(odometry.starts)
    return evenly(count, max(1, count * frames // len(odometry)))


def evenly(count: int, most: int) -> Indices:
    return np.arange(min(count, most)) * count // max(1, min(count, most))
