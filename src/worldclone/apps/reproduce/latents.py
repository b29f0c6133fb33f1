"""What a clone's latents hold: the probe, the clusters, and the terms of the paper's loss."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from worldclone.apps.reproduce.work import EPISODES
from worldclone.clone import Clone, load
from worldclone.data.episode import Floats
from worldclone.data.protocol import frame_errors
from worldclone.data.recording import Recording
from worldclone.evaluation import probe
from worldclone.evaluation.maps import cluster_map
from worldclone.models import losses
from worldclone.scoring.heldout import HeldOut

SEED = 0
FITTED_FRAMES = 200_000
LOSS_CLIPS, LOSS_FRAMES = 64, 32


def study(
    out: Path, clone_folder: Path, held_out: Path, data: Path, probe_frames: int
) -> dict[str, Any]:
    """Tables 1 to 3 and Figure 7, from one encoding of the held-out frames."""
    clone = load(clone_folder)
    held = HeldOut(Recording(held_out / EPISODES), [clone.info.size])
    sample = probe.draw_sample(held, probe_frames, SEED)
    if sample is None:
        return {"failure": "the world has no poses"}
    latents = probe.encode_sample("latents", clone, held, sample)
    labels = probe.clusters(latents, SEED)
    (out / "clusters.png").write_bytes(cluster_map(held, sample.poses, labels))

    clips = np.split(latents, np.cumsum([clip.steps for clip in sample.clips])[:-1])
    errors = [
        frame_errors(clone.decode(own), held.frames(episode, start + probe.WARM_UP_FRAMES, steps))
        for own, (episode, start, steps) in zip(clips, sample.clips, strict=True)
    ]
    longest = sorted(clips, key=len, reverse=True)[:LOSS_CLIPS]
    frames = min(LOSS_FRAMES, len(longest[1]))
    return {
        "probe_mse": probe_mse(clone, Recording(data / EPISODES), latents, sample.poses),
        "coherence": coherence(labels, sample.poses[:, :2]),
        "reconstruction": float(np.concatenate(errors).mean()),
        **regularisers(np.stack([clip[:frames] for clip in longest if len(clip) >= frames])),
    }


def probe_mse(clone: Clone, data: Recording, latents: Floats, poses: Floats) -> float:
    """Fitted on the training walks, as in section 6.4, and scored on held-out (N, D), (N, 3)."""
    inputs, targets = [latents], [poses]
    room = FITTED_FRAMES
    for episode in data:
        assert episode.poses is not None
        own = clone.encode(episode.frames[None], episode.actions[None])[0]
        inputs.append(np.nan_to_num(own[probe.WARM_UP_FRAMES :], posinf=0, neginf=0))
        targets.append(episode.poses[probe.WARM_UP_FRAMES :])
        room -= len(inputs[-1])
        if room <= 0:
            break
    test = np.arange(sum(map(len, inputs))) < len(latents)
    return probe.probe_error(np.concatenate(inputs), np.concatenate(targets), test, SEED)


def coherence(labels: NDArray[np.integer], positions: Floats) -> float:
    """(N,), (N, 2) → the share of the positions' variance that lies between the clusters.

    Near 0 if each cluster is strewn over the whole map, and near 1 if each is one small patch.
    """
    within = sum(
        positions[labels == label].var(0).sum() * (labels == label).mean()
        for label in np.unique(labels)
    )
    return float(1 - within / positions.var(0).sum())


def regularisers(clips: Floats) -> dict[str, float]:
    """(B, L, D) → both terms on the normalised latents, as a clone keeps no projection head."""
    points = F.normalize(torch.from_numpy(clips), dim=-1)
    valid = torch.ones(points.shape[:2], dtype=torch.bool)
    return {
        "slowness": losses.slowness(points, valid, False).item(),
        "uniformity": losses.uniformity(points).item(),
    }
