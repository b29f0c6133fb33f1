"""Rollouts of thousands of random actions, of which only a few frames are in memory at once."""

from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from worldclone import progress
from worldclone.apps.reproduce import places
from worldclone.apps.reproduce.places import Atlas, Places, Tracker
from worldclone.apps.reproduce.work import EPISODES, open_clone, world_of
from worldclone.clone import Clone
from worldclone.data.episode import Actions, Frames
from worldclone.data.protocol import RUNNING_FRAMES, frame_errors
from worldclone.data.recording import Recording

CHUNK_STEPS = 100
STRETCHES = 10
"""Places are counted afresh in each, so a rollout that gets stuck late still loses."""
CURVE_POINTS = 60
MARKED_STEPS = (100, 400)
WALK_SEED = 2  # the recordings have 0 and 1
WALKS, TRUE_FRAMES, FILM = "walks.npz", "frames.bin", "film.npz"


def strips(steps: int) -> dict[str, list[int]]:
    """The steps that each film strip shows."""
    wanted = {
        "Around steps 100 and 400": [*range(96, 101), *range(396, 401)],
        "The first 100 steps": list(range(10, 101, 10)),
        "Every 50 steps": list(range(50, 501, 50)),
        "The whole rollout": list(range(steps // STRETCHES, steps + 1, steps // STRETCHES)),
    }
    return {name: [step for step in some if step <= steps] for name, some in wanted.items()}


def walk_truly(
    out: Path, data: Path, long_walks: int, long_steps: int, context: int
) -> dict[str, Any]:
    """Draw the true walks into a file, and measure them just as a clone's will be."""
    recording = Recording(data / EPISODES)
    with world_of(recording) as world, (out / TRUE_FRAMES).open("wb") as file:
        generators = (np.random.default_rng([WALK_SEED, walk]) for walk in range(long_walks))
        walks = [world.walk(rng, context - 1 + long_steps, "random") for rng in generators]
        actions, poses = map(np.stack, zip(*walks, strict=True))
        start = np.stack([world.render(walk[:context]) for walk in poses])
        for first in progress.track(range(context, poses.shape[1], CHUNK_STEPS), "drawing"):
            chunk = [world.render(walk[first : first + CHUNK_STEPS]) for walk in poses]
            file.write(np.stack(chunk).tobytes())
    side = places.PLACE_STEPS * world.step_length
    atlas = Atlas.of(recording, side)
    np.savez(out / WALKS, start=start, actions=actions, **vars(atlas))

    def truth() -> Iterator[Frames]:
        return _read_chunks(out, start.shape, long_steps)

    figures, found = watch(out, truth(), truth(), atlas, long_steps)
    true = places.places_of(poses[:, context:, :2], side)
    return figures | {
        "places_by_pose": _places(true),
        "located": float((np.linalg.norm(found - true, axis=2) < places.NEIGHBOURHOOD).mean()),
    }


def walk_clone(out: Path, clone_folder: Path, walks: Path) -> dict[str, Any]:
    with np.load(walks / WALKS) as stored:
        start, actions = stored["start"], stored["actions"]
        atlas = Atlas(stored["views"], stored["places"])
    steps = actions.shape[1] - start.shape[1] + 1
    dreamt = dream(open_clone(clone_folder), start, actions)
    return watch(out, dreamt, _read_chunks(walks, start.shape, steps), atlas, steps)[0]


def dream(clone: Clone, start: Frames, actions: Actions) -> Iterator[Frames]:
    """(B, C, H, W, 3), (B, C-1+N) → the N frames that follow, in chunks (B, n, H, W, 3)."""
    known = start.shape[1] - 1
    state = clone.start(start, actions[:, :known])
    for first in range(known, actions.shape[1], CHUNK_STEPS):
        latents, state = clone.run(state, actions[:, first : first + CHUNK_STEPS])
        yield clone.decode(latents)


def watch(
    out: Path, film: Iterable[Frames], truth: Iterable[Frames], atlas: Atlas, steps: int
) -> tuple[dict[str, Any], Places]:
    """Keep only the strips' frames. Returns the figures, and each walk's places (B, N, 2)."""
    wanted = {step for some in strips(steps).values() for step in some}
    kept, errors_by_chunk = {}, []
    trackers: list[Tracker] = []
    chunks = progress.track(zip(film, truth, strict=True), "watching", -(-steps // CHUNK_STEPS))
    for first, (frames, true) in zip(count(1, CHUNK_STEPS), chunks):
        errors_by_chunk.append([frame_errors(*pair) for pair in zip(frames, true, strict=True)])
        trackers = trackers or [Tracker(atlas) for _ in frames]
        for tracker, walk in zip(trackers, frames, strict=True):
            tracker.add(walk)
        for step in wanted.intersection(range(first, first + frames.shape[1])):
            kept[str(step)] = frames[:, step - first].copy()
    np.savez_compressed(out / FILM, allow_pickle=False, **kept)

    errors = np.concatenate(errors_by_chunk, axis=1)
    tracks = np.stack([tracker.path for tracker in trackers])
    ends = np.unique(np.geomspace(1, steps, CURVE_POINTS).round().astype(int))
    figures = {
        "places": _places(tracks),
        "jumps": [1000 * places.jumps(track) / steps for track in tracks],
        "error": errors.mean(1).tolist(),
        "error_at": {
            str(step): errors[:, step - RUNNING_FRAMES : step].mean(1).tolist()
            for step in MARKED_STEPS
            if step <= steps
        },
        "curve": {
            "steps": ends.tolist(),
            "errors": [float(part.mean()) for part in np.split(errors, ends[:-1], axis=1)],
        },
    }
    return figures, tracks


def _places(tracks: Places) -> list[list[int]]:
    """(B, N, 2) → the places of each walk in each stretch."""
    return [list(map(places.places_visited, np.array_split(track, STRETCHES))) for track in tracks]


def _read_chunks(folder: Path, start_shape: tuple[int, ...], steps: int) -> Iterator[Frames]:
    walks, _, *frame = start_shape
    with (folder / TRUE_FRAMES).open("rb") as file:
        for first in range(0, steps, CHUNK_STEPS):
            shape = (walks, min(CHUNK_STEPS, steps - first), *frame)
            yield np.fromfile(file, np.uint8, int(np.prod(shape))).reshape(shape)
