"""What latents know of the true pose: the probe and the k-means map (paper, section 6.4)."""

import warnings
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

from worldclone import progress
from worldclone.clone import Clone
from worldclone.data.episode import Floats
from worldclone.scoring.heldout import HeldOut, Window
from worldclone.training.engine.loop import Schedule, fit

WARM_UP_FRAMES = 15
"""Every probed frame has at least this many before it."""
CLIP_FRAMES = 113
MIN_EPISODES = 3
TEST_SHARE = 0.2
HIDDEN_UNITS = 128
BATCH_FRAMES = 512
EPOCHS, MIN_STEPS, MAX_STEPS = 30, 100, 3000
# A probe that stops short of convergence measures itself, and not the latents.
OPTIMISER = Schedule(steps=1, learning_rate=1e-2, warmup=20, weight_decay=0.02, optimiser="soap")
CLUSTERS = 20


class Sample(NamedTuple):
    """The held-out frames that every clone encodes: their episodes (N,) and poses (N, 3)."""

    clips: list[Window]
    episodes: NDArray[np.int64]
    poses: Floats


def draw_sample(held: HeldOut, frames: int, seed: int) -> Sample | None:
    """About `frames` frames, in clips that share none. None without poses or long episodes."""
    tiles = [
        Window(episode, start, min(CLIP_FRAMES, length - WARM_UP_FRAMES - start))
        for episode, length in enumerate(held.lengths.tolist())
        for start in range(0, length - WARM_UP_FRAMES, CLIP_FRAMES)
    ]
    tiles = [tiles[index] for index in np.random.default_rng(seed).permutation(len(tiles))]
    before = np.cumsum([0] + [tile.steps for tile in tiles])
    clips = sorted(tiles[: np.searchsorted(before, frames)])
    if not (clips and held.recording.has_poses):
        return None
    episodes = np.repeat([clip.episode for clip in clips], [clip.steps for clip in clips])
    poses = [held.poses(c.episode)[c.start + WARM_UP_FRAMES :][: c.steps] for c in clips]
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
    """Fit on some of the sample's episodes and score on the rest. None with too few."""
    order = np.random.default_rng(seed).permutation(np.unique(sample.episodes))
    if len(order) < MIN_EPISODES:
        return None
    test = np.isin(sample.episodes, order[: max(1, round(TEST_SHARE * len(order)))])
    return probe_error(latents, sample.poses, test, seed)


@torch.inference_mode(False)
def probe_error(latents: Floats, poses: Floats, test: NDArray[np.bool_], seed: int) -> float:
    """(N, D), (N, 3), (N,) → the MSE on the `test` rows of an MLP that is fitted on the others."""
    scaled = StandardScaler().fit(latents[~test]).transform(latents)
    inputs, targets = (torch.from_numpy(part).float() for part in (scaled, probe_targets(poses)))
    known, unseen = (torch.from_numpy(np.flatnonzero(rows)) for rows in (~test, test))
    steps = min(MAX_STEPS, max(MIN_STEPS, EPOCHS * len(known) // BATCH_FRAMES))

    def loss_at(step: int) -> Tensor:
        rows = known[torch.randint(len(known), (BATCH_FRAMES,))]
        return F.mse_loss(network(inputs[rows]), targets[rows])

    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        network = nn.Sequential(
            nn.Linear(inputs.shape[1], HIDDEN_UNITS),
            nn.ReLU(),
            nn.Linear(HIDDEN_UNITS, HIDDEN_UNITS),
            nn.ReLU(),
            nn.Linear(HIDDEN_UNITS, targets.shape[1]),
        )
        fit("probe", network, loss_at, OPTIMISER.model_copy(update={"steps": steps}))
    return F.mse_loss(network(inputs[unseen]), targets[unseen]).item()


def clusters(latents: Floats, seed: int) -> NDArray[np.int32]:
    """(N, D) → the k-means cluster of each, (N,)."""
    with warnings.catch_warnings():
        # Collapsed latents have fewer distinct points than clusters, which the map then shows.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return KMeans(min(CLUSTERS, len(latents)), random_state=seed).fit_predict(latents)
