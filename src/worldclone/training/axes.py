"""The unit and the axes of a new clone's poses."""

import numpy as np

from worldclone import progress
from worldclone.clone import Clone
from worldclone.data.errors import InputError
from worldclone.data.protocol import CONTEXT
from worldclone.data.recording import Recording
from worldclone.simulation.alignment import as_points
from worldclone.simulation.axes import Axes
from worldclone.training.job import Job

CLIPS, EPISODES = 64, 16
LOOSE_STEPS = 1.0
"""A larger median distance between the two kinds of position gets a warning."""


def set_axes(clone: Clone, job: Job) -> None:
    """After training, so that no method learns from the recording's poses."""
    if job.step_length is None and not job.fit_poses:
        return
    try:
        clone.pose(clone.spawn())
    except InputError:
        progress.say(f"Warning: {clone.info.method} has no poses to give a unit or axes.")
        return
    axes = Axes.in_metres(job.step_length) if job.step_length else _fit(clone, job.recording)
    clone.info = clone.info.model_copy(update={"axes": axes})


def _fit(clone: Clone, recording: Recording) -> Axes:
    rng, found, true = np.random.default_rng(0), [], []
    walks = np.flatnonzero([len(actions) for actions in recording.actions])
    chosen = rng.permutation(walks)[:EPISODES]
    for index in progress.track(chosen.tolist(), "fitting the poses"):
        episode = recording[index]
        assert episode.poses is not None
        for last in rng.integers(1, len(episode.frames), size=CLIPS // len(chosen)):
            first = max(0, last + 1 - CONTEXT)
            clip = episode.frames[None, first : last + 1], episode.actions[None, first:last]
            found.append(clone.start(*clip).latent[0])
            true.append(episode.poses[last])
    latents, poses = np.array(found), np.array(true)
    try:
        axes = Axes.fit(latents, poses)
    except ValueError:  # no scale above 0
        progress.say("Warning: the recording's poses do not move, so the clone keeps its own axes.")
        return Axes()
    gap = np.median(abs(as_points(axes.poses(latents)) - as_points(poses)))
    loose = "Warning: the fit is loose. " * bool(gap > LOOSE_STEPS * axes.scale)
    progress.say(
        f"{loose}In the recording's unit, a step is {axes.scale:.3g}, "
        f"and the median position is {gap:.2g} off."
    )
    return axes
