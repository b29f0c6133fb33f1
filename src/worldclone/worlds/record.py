"""Recording episodes of a world on all cores."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor

from worldclone.data.episode import Episode, check_frames
from worldclone.data.errors import check_choice, require_whole
from worldclone.data.files import PathLike, refuse_existing
from worldclone.data.recording import Recording
from worldclone.data.writer import write_recording
from worldclone.progress import track
from worldclone.worlds.catalogue import build, entry_of, make_settings
from worldclone.worlds.explorer import POLICIES
from worldclone.worlds.settings import MAX_SEED, Settings

MAX_EPISODES = 1_000_000
MAX_STEPS = 1_000_000
# Each worker has one core, so Mesa's software renderer and BLAS should start no threads.
WORKER_ENVIRONMENT = {"LP_NUM_THREADS": "0", "OMP_NUM_THREADS": "1"}

Job = tuple[np.random.Generator, int, str]  # the arguments of `World.episode`
Stream = tuple[dict[str, Any], Iterator[Episode]]  # a world's description, and its episodes


def record(
    world: PathLike,
    out: PathLike,
    *,
    episodes: int = 400,
    steps: int = 250,
    size: int | Sequence[int] = 64,
    seed: int = 0,
    map_seed: int = 0,
    policy: str = "explore",
    step: float | None = None,
    turn: float | None = None,
    moves: str | Sequence[str] | None = None,
    physics: bool = False,
) -> Recording:
    """Walk through a world and write what is seen into a new or empty folder.

    `world` is a name or a text file that draws a maze. `size` is a side, or height and width.
    `map_seed` fixes the map and `seed` the walks. `step` is in the units of the poses, `turn` in
    degrees, and `moves` names the actions in order. The number of cores changes nothing.
    """
    settings = make_settings(
        world, size=size, map_seed=map_seed, step=step, turn=turn, moves=moves, physics=physics
    )
    require_whole("episodes", episodes, 1, MAX_EPISODES)
    require_whole("steps", steps, 1, MAX_STEPS)
    require_whole("seed", seed, 0, MAX_SEED)
    check_choice("policy", policy, POLICIES)
    check_frames("steps", (steps + 1, *settings.size, 3), np.dtype(np.uint8))
    refuse_existing(Path(out).expanduser())  # now, as a simulator can take a while to start

    jobs = ((np.random.default_rng([seed, map_seed, i]), steps, policy) for i in range(episodes))
    if entry_of(settings).one_core:
        running = _in_workers(settings, jobs, min(cpu_count(), episodes))
    else:
        running = _in_this_process(settings, jobs)
    with running as (description, stream):
        source = description | {"seed": int(seed), "policy": policy}
        return write_recording(out, track(stream, f"Recording {settings.name}", episodes), source)


@contextmanager
def _in_this_process(settings: Settings, jobs: Iterable[Job]) -> Iterator[Stream]:
    with closing(build(settings)) as world:
        yield world.describe(), (world.episode(*job) for job in jobs)


@contextmanager
def _in_workers(settings: Settings, jobs: Iterable[Job], workers: int) -> Iterator[Stream]:
    # Unlike the standard pool, loky's does not run the user's script again in each worker.
    pool = ProcessPoolExecutor(workers, env=WORKER_ENVIRONMENT)

    def in_order() -> Iterator[Episode]:
        waiting: deque[Future[Episode]] = deque()
        for job in jobs:
            waiting.append(pool.submit(_episode, settings, job))
            if len(waiting) > 2 * workers:  # bounds memory when the disk is the slower side
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)

    try:
        descriptions = list(pool.map(_describe, [settings] * workers))  # starts all side by side
        yield descriptions[0], in_order()
    finally:
        pool.shutdown(kill_workers=True)


_worker_world = cache(build)


def _describe(settings: Settings) -> dict[str, Any]:
    return _worker_world(settings).describe()


def _episode(settings: Settings, job: Job) -> Episode:
    return _worker_world(settings).episode(*job)
