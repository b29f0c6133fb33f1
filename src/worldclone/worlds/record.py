"""Recording episodes of a world on all cores."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence

import numpy as np
from joblib import cpu_count

from worldclone.data.episode import check_frames
from worldclone.data.errors import InputError, check_choice, require_whole
from worldclone.data.files import PathLike, user_path
from worldclone.data.parts import part_episodes, part_folder
from worldclone.data.recording import Recording
from worldclone.data.writer import open_writer
from worldclone.progress import say, track
from worldclone.worlds.catalogue import builder, entry_of, make_settings
from worldclone.worlds.explorer import POLICIES
from worldclone.worlds.settings import MAX_SEED
from worldclone.worlds.workers import Job, in_this_process, in_workers
from worldclone.worlds.world import Policy

MAX_EPISODES = 1_000_000
MAX_STEPS = 1_000_000
UNCLONABLE = (
    "gave other frames for the same seed and actions. "
    "A clone needs a world that repeats itself, and so does a repeatable recording."
)


def record(
    world: PathLike,
    out: PathLike,
    *,
    episodes: int = 400,
    steps: int = 250,
    size: int | Sequence[int] = 64,
    seed: int = 0,
    map_seed: int = 0,
    policy: Policy = "explore",
    step: float | None = None,
    turn: float | None = None,
    moves: str | Sequence[str] | None = None,
    physics: bool = False,
    box: str | Sequence[int] | None = None,
    image_key: str | None = None,
    reseed: bool = False,
    up: str | None = None,
    scale: float | None = None,
    inertia: float | None = None,
    delay: int | None = None,
    part: int = 0,
    parts: int = 1,
) -> Recording:
    """Walk through a world and write what is seen into `out`. A second call continues it.

    `world` is a name or a text file that draws a maze. `size` is a side, or height and width.
    `map_seed` fixes the map and `seed` the walks. `step` is in the units of the poses, `turn` in
    degrees, and `moves` names the actions in order. `policy` is a name, or a call from an
    observation and a random generator to an action. `box` belongs to `minecraft:PATH`,
    `image_key` and `reseed` to `gym:ID`, `up` and `scale` to `mesh:FILE`, and `inertia` and `delay`
    to a mesh's `physics`. The number of cores changes nothing.

    With several `parts`, only the episodes of number `part` are recorded and returned. `out`
    opens as one recording once it holds every part.
    """
    settings = make_settings(
        world,
        size=size,
        map_seed=map_seed,
        step=step,
        turn=turn,
        moves=moves,
        physics=physics,
        box=box,
        image_key=image_key,
        reseed=reseed,
        up=up,
        scale=scale,
        inertia=inertia,
        delay=delay,
    )
    require_whole("episodes", episodes, 1, MAX_EPISODES)
    require_whole("steps", steps, 1, MAX_STEPS)
    require_whole("seed", seed, 0, MAX_SEED)
    _check_policy(policy)
    check_frames("steps", (steps + 1, *settings.size, 3), np.dtype(np.uint8))
    require_whole("parts", parts, 1, episodes)
    require_whole("part", part, 0, parts - 1)
    numbers = part_episodes(episodes, part, parts)
    folder = part_folder(user_path(out), part, parts)

    def jobs(chosen: range) -> Iterator[Job]:
        return ((np.random.default_rng([seed, map_seed, i]), steps, policy) for i in chosen)

    with open_writer(folder, say) as writer:
        build = builder(settings)
        if entry_of(settings).one_core or callable(policy):
            running = in_workers(build, min(cpu_count(), len(numbers)))
        else:
            running = in_this_process(build)
        with running as (source, walk):
            repeats = source.get("repeats", True)
            if not repeats:
                say(f"{settings.name} {UNCLONABLE}")
            source |= {"seed": int(seed), "policy": "own" if callable(policy) else policy}
            kept = writer.begin(
                source, {"episodes": int(episodes), "steps": int(steps)}, len(numbers)
            )
            if kept and repeats:  # no setting tells whether the user's code has changed
                writer.check_first(*walk(jobs(numbers[:1])))
            left = numbers[kept:]
            writer.finish(track(walk(jobs(left)), f"Recording {settings.name}", len(left)))
    recording = Recording(folder)
    if short := [len(actions) for actions in recording.actions if len(actions) < steps]:
        early = f"{len(short)} of {len(recording)} episodes ended early"
        say(f"{early}, the shortest at step {min(short)}.")
    return recording


def _check_policy(policy: Policy) -> None:
    if not callable(policy):
        check_choice("policy", str(policy), POLICIES)
        return
    try:
        inspect.signature(policy).bind("observation", "rng")
    except TypeError as error:
        raise InputError(
            "policy", "it does not take two arguments", "Write policy(observation, rng) -> action."
        ) from error
