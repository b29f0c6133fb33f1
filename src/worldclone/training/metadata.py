"""What a clone keeps of its data, so that it can be played and reset from its file alone."""

from typing import Any

import numpy as np
import torch

from worldclone.clone import CloneInfo, Starts
from worldclone.data.checks.motion import image_motion
from worldclone.data.checks.sample import draw_sample
from worldclone.data.recording import Recording
from worldclone.training.data.sampler import Trajectory
from worldclone.training.job import Job

START_FRAMES = 15
MAX_STARTS = 1024
MAX_START_BYTES = 1 << 20
EFFECTS = ("slide", "rise", "zoom", "change")


def describe(job: Job, method: str, dynamics: str, notes: dict[str, Any]) -> CloneInfo:
    """Once the method has read its episodes."""
    recording, dataset = job.recording, job.dataset
    held_out = dataset.held_out_from()
    if job.earlier:  # whose autoencoder may have learned from what this run holds out
        seen, spared = set(job.earlier.info.episodes), job.earlier.info.held_out
        held_out = {
            mark: max(cut, spared.get(mark, 0))
            for mark, cut in held_out.items()
            if mark in spared or mark not in seen
        }
    return CloneInfo(
        method=method,
        dynamics=dynamics,
        size=dataset.size,
        actions=dataset.action_numbers,
        action_names=recording.action_names,
        action_shape=recording.action_shape,
        action_bounds=action_bounds(recording),
        action_effects=action_effects(recording, dataset.action_numbers),
        source=recording.source,
        preset=job.preset,
        seed=job.seed,
        settings=job.settings.model_dump(mode="json"),
        episodes=sorted({*dataset.seen(), *(job.earlier.info.episodes if job.earlier else ())}),
        origins=sorted({*dataset.origins(), *(job.earlier.info.origins if job.earlier else ())}),
        held_out=held_out,
        notes=notes | {"training_steps": sum(map(len, dataset.actions))},
    )


def pick_starts(trajectories: list[Trajectory]) -> Starts:
    """Short clips of latents from all over the training walks. Draws on no shared random state."""
    length = min(START_FRAMES, max(len(latents) for latents, _ in trajectories))
    clips = [
        (walk, t) for walk in trajectories for t in range(0, len(walk[1]) + 2 - length, length)
    ]
    count = min(MAX_STARTS, max(1, MAX_START_BYTES // (length * trajectories[0][0][0].nbytes)))
    chosen = [clips[index] for index in np.random.default_rng(0).permutation(len(clips))[:count]]
    latents = np.stack([latents[t : t + length] for (latents, _), t in chosen])
    actions = np.stack([actions[t : t + length - 1] for (_, actions), t in chosen])
    kind = torch.int64 if actions.ndim == 2 else torch.float32
    return Starts(torch.tensor(latents, dtype=torch.float32), torch.tensor(actions, dtype=kind))


def action_effects(recording: Recording, numbers: list[int]) -> dict[str, list[float]]:
    """How each action moves the picture on average; for vectors, each part per unit."""
    clips = draw_sample(recording)
    if not clips:
        return {}
    taken = np.concatenate([clip.actions for clip in clips])
    motion = np.concatenate([image_motion(clip.frames) for clip in clips])
    change = np.concatenate([np.abs(np.diff(c.frames, axis=0)).mean((1, 2, 3)) for c in clips])
    causes = taken[:, None] == numbers if numbers else np.column_stack([taken, np.ones(len(taken))])
    effects, *_ = np.linalg.lstsq(causes.astype(float), np.column_stack([motion, change]))
    effects = effects if numbers else effects[:-1]
    return dict(zip(EFFECTS, effects.T.round(4).tolist(), strict=True))


def action_bounds(recording: Recording) -> list[tuple[float, float]]:
    """The least and the greatest value of each part of continuous actions."""
    if not recording.action_shape:
        return []
    taken = np.concatenate(recording.actions)
    return list(zip(taken.min(0).tolist(), taken.max(0).tolist(), strict=True))
