"""What latents know of the true pose: the probe and the k-means map (paper, section 6.4)."""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler

from worldclone import progress
from worldclone.clone import Clone
from worldclone.data.episode import Floats
from worldclone.evaluation.heldout import HeldOut, Window

WARM_UP_FRAMES = 15
"""Every probed frame has at least this many before it."""
CLIP_FRAMES = 113
MIN_EPISODES = 3
TEST_SHARE, VALIDATION_SHARE = 0.2, 0.1
HIDDEN_UNITS = (128, 128)
BATCH_FRAMES = 256
LEARNING_RATE = 2e-3
MAX_EPOCHS, PATIENCE_EPOCHS = 80, 10
CLUSTERS = 20


class Sample(NamedTuple):
    """The held-out frames that every clone encodes: their episodes (N,) and poses (N, 3)."""

    clips: list[Window]
    episodes: NDArray[np.int64]
    poses: Floats


def draw_sample(held: HeldOut, frames: int, seed: int) -> Sample | None:
    """About `frames` frames, in clips that share none. None without poses or long episodes."""
    tiles = [
        Window(episode, start, min(CLIP_FRAMES, len(poses) - WARM_UP_FRAMES - start))
        for episode, poses in enumerate(held.poses)
        for start in range(0, len(poses) - WARM_UP_FRAMES, CLIP_FRAMES)
    ]
    tiles = [tiles[index] for index in np.random.default_rng(seed).permutation(len(tiles))]
    before = np.cumsum([0] + [tile.steps for tile in tiles])
    clips = sorted(tiles[: np.searchsorted(before, frames)])
    if not clips:
        return None
    episodes = np.repeat([clip.episode for clip in clips], [clip.steps for clip in clips])
    poses = [held.poses[c.episode][c.start + WARM_UP_FRAMES :][: c.steps] for c in clips]
    return Sample(clips, episodes, np.concatenate(poses))


def encode_sample(name: str, clone: Clone, held: HeldOut, sample: Sample) -> Floats:
    """(N, D). A value that is not finite becomes 0, so it counts against the clone."""
    parts = [
        clone.encode(*held.clips([clip], WARM_UP_FRAMES + clip.steps, clone.info.size))
        for clip in progress.track(sample.clips, f"{name}: encoding")
    ]
    latents = np.concatenate([part[0, WARM_UP_FRAMES:] for part in parts])
    return np.nan_to_num(latents, posinf=0, neginf=0)


def probe_targets(poses: Floats) -> Floats:
    """(N, 3) → (N, 4): x and y, each scaled to fill [-1, 1], and the heading's cos and sin."""
    low, high = poses[:, :2].min(0), poses[:, :2].max(0)
    position = (2 * poses[:, :2] - low - high) / np.where(high > low, high - low, 1)
    return np.column_stack([position, np.cos(poses[:, 2]), np.sin(poses[:, 2])])


def probe_mse(latents: Floats, sample: Sample, seed: int) -> float | None:
    """Fit on some episodes, stop early on others, score on the rest. None with too few."""
    order = np.random.default_rng(seed).permutation(np.unique(sample.episodes))
    if len(order) < MIN_EPISODES:
        return None
    counts = [max(1, round(share * len(order))) for share in (TEST_SHARE, VALIDATION_SHARE)]
    test, validation, train = (
        np.isin(sample.episodes, part) for part in np.split(order, np.cumsum(counts))
    )
    inputs = StandardScaler().fit(latents[train]).transform(latents).astype(np.float32)
    targets = probe_targets(sample.poses).astype(np.float32)
    network = MLPRegressor(
        hidden_layer_sizes=HIDDEN_UNITS,
        batch_size=min(BATCH_FRAMES, int(train.sum())),
        learning_rate_init=LEARNING_RATE,
        # A number would be seeded anew by every call, and give every epoch the same order.
        random_state=np.random.RandomState(np.random.MT19937(seed)),
    )

    def error(rows: NDArray[np.bool_]) -> float:
        return float(np.square(network.predict(inputs[rows]) - targets[rows]).mean())

    best, best_epoch, score = np.inf, 0, np.inf
    for epoch in range(MAX_EPOCHS):
        network.partial_fit(inputs[train], targets[train])
        if (loss := error(validation)) < best:
            best, best_epoch, score = loss, epoch, error(test)
        elif epoch - best_epoch >= PATIENCE_EPOCHS:
            break
    return score


def clusters(latents: Floats, seed: int) -> NDArray[np.int32]:
    """(N, D) → the k-means cluster of each, (N,)."""
    with warnings.catch_warnings():
        # Collapsed latents have fewer distinct points than clusters, which the map then shows.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return KMeans(min(CLUSTERS, len(latents)), random_state=seed).fit_predict(latents)
