"""One episode as the truth and as clones imagine it from its actions."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from worldclone import progress
from worldclone.apps.video import write_gif, write_mp4, write_strip
from worldclone.clone import Clone
from worldclone.data.episode import Episode, Frames
from worldclone.data.errors import InputError, require_whole
from worldclone.data.files import PathLike, atomic, refuse_existing, user_path
from worldclone.data.frames import resize
from worldclone.data.opening import as_recording
from worldclone.data.protocol import CONTEXT
from worldclone.data.recording import Recording
from worldclone.evaluation.fit import check_fit, other_world
from worldclone.evaluation.lineup import Clones, line_up
from worldclone.models.devices import Device
from worldclone.scoring.rollouts import MAX_SEED, shown_steps

DEFAULT_STEPS = 200
MAX_GIF_STEPS = 1000
"""A GIF is built in memory; an MP4 is streamed."""
MAX_FPS = 50
STRIP_COLUMNS = 8
VIDEOS = {".gif": write_gif, ".mp4": write_mp4}


def rollout(
    clones: Clones,
    data: Recording | PathLike,
    out: PathLike,
    *,
    episode: int = 0,
    start: int = 0,
    context: int = CONTEXT,
    steps: int | None = None,
    fps: int = 10,
    seed: int = 0,
    device: Device = None,
) -> Path:
    """Write a new .gif, .mp4 or .png strip of the clones' open-loop rollouts beside the truth.

    They see `context` frames from frame `start` on. `steps` defaults to 200, or what is left.
    """
    path = user_path(out)
    kind = path.suffix.lower()
    if kind not in (*VIDEOS, ".png"):
        raise InputError(path, "its ending names no known format", "Use .gif, .mp4 or .png.")
    refuse_existing(path)
    require_whole("fps", fps, 1, MAX_FPS)
    require_whole("seed", seed, 0, MAX_SEED)
    recording = as_recording(data)
    require_whole("episode", episode, 0, len(recording) - 1)
    steps = _steps(recording, episode, start, context, steps)
    if kind == ".gif" and steps > MAX_GIF_STEPS:
        raise InputError(path, f"a GIF holds {MAX_GIF_STEPS} steps at most", "Write an .mp4.")

    named, whole = line_up(clones, device), recording[episode]
    for name, clone in named.items():
        check_fit(recording, name, clone)
        if warning := other_world(recording, name, clone):
            progress.say(warning)
        if recording.lineage(episode) & {*clone.info.episodes, *clone.info.origins}:
            progress.say(f"{name} was trained on this episode, so it may look better than it is.")
    end = start + context + steps
    clip = Episode(whole.frames[start:end], whole.actions[start : end - 1])
    shown = shown_steps(steps + 1, STRIP_COLUMNS) if kind == ".png" else range(steps + 1)
    moments = _moments(list(named.values()), clip, context, shown, seed)
    with atomic(path) as scratch:
        if kind == ".png":
            write_strip(scratch, ["truth", *named], moments)
        else:
            VIDEOS[kind](scratch, ["truth", *named], moments, fps)
    return path


def _steps(recording: Recording, episode: int, start: int, context: int, steps: int | None) -> int:
    require_whole("start", start, 0)
    require_whole("context", context, 1)
    frames = len(recording.actions[episode]) + 1
    left = frames - start - context
    if steps is None:
        steps = max(1, min(DEFAULT_STEPS, left))
    require_whole("steps", steps, 1)
    if steps > left:
        raise InputError(
            recording.path,
            f"episode {episode} has {frames} frames, too few for {start} + {context} + {steps}",
            "Lower --start, --context or --steps, or choose a longer --episode.",
        )
    return steps


def _moments(
    clones: Sequence[Clone], clip: Episode, context: int, shown: Iterable[int], seed: int
) -> Iterator[tuple[int, Frames]]:
    """Step 0 is the last true frame, as each clone encodes and draws it."""
    size = max(clone.info.size for clone in clones)
    states = [
        clone.start(clip.frames[None, :context], clip.actions[None, : context - 1], seed)
        for clone in clones
    ]
    actions, done = clip.actions[None, context - 1 :], 0
    for step in progress.track(shown, "drawing"):
        states = [c.run(s, actions[:, done:step])[1] for c, s in zip(clones, states, strict=True)]
        drawn = [c.decode(s)[0] for c, s in zip(clones, states, strict=True)]
        frames = [clip.frames[context - 1 + step], *drawn]
        yield step, np.stack([resize(frame, size) for frame in frames])
        done = step
