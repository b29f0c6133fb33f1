"""Recording episodes of a world on all cores."""

from __future__ import annotations

import atexit
import inspect
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from pickle import PicklingError
from typing import Any

import numpy as np
from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor

from worldclone.data.episode import Episode, check_frames
from worldclone.data.errors import InputError, check_choice, require_whole
from worldclone.data.files import PathLike, refuse_existing
from worldclone.data.recording import Recording
from worldclone.data.writer import write_recording
from worldclone.progress import say, track
from worldclone.worlds.catalogue import builder, entry_of, make_settings
from worldclone.worlds.explorer import POLICIES
from worldclone.worlds.settings import MAX_SEED
from worldclone.worlds.world import Policy, World

MAX_EPISODES = 1_000_000
MAX_STEPS = 1_000_000
# Each worker has one core, so Mesa's software renderer, BLAS and Numba should start no threads.
WORKER_ENVIRONMENT = {"LP_NUM_THREADS": "0", "OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}
UNCLONABLE = "A clone needs a world that repeats itself, and so does a repeatable recording."

Job = tuple[np.random.Generator, int, Policy]  # the arguments of `World.episode`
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
    policy: Policy = "explore",
    step: float | None = None,
    turn: float | None = None,
    moves: str | Sequence[str] | None = None,
    physics: bool = False,
    box: str | Sequence[int] | None = None,
    image_key: str | None = None,
    reseed: bool = False,
) -> Recording:
    """Walk through a world and write what is seen into a new or empty folder.

    `world` is a name or a text file that draws a maze. `size` is a side, or height and width.
    `map_seed` fixes the map and `seed` the walks. `step` is in the units of the poses, `turn` in
    degrees, and `moves` names the actions in order. `policy` is a name, or a call from an
    observation and a random generator to an action. `box` belongs to `minecraft:PATH`, and
    `image_key` and `reseed` to `gym:ID`. The number of cores changes nothing.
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
    )
    require_whole("episodes", episodes, 1, MAX_EPISODES)
    require_whole("steps", steps, 1, MAX_STEPS)
    require_whole("seed", seed, 0, MAX_SEED)
    _check_policy(policy)
    check_frames("steps", (steps + 1, *settings.size, 3), np.dtype(np.uint8))
    refuse_existing(Path(out).expanduser())  # now, as a simulator can take a while to start

    jobs = ((np.random.default_rng([seed, map_seed, i]), steps, policy) for i in range(episodes))
    build = builder(settings)
    if entry_of(settings).one_core or callable(policy):
        running = _in_workers(build, jobs, min(cpu_count(), episodes))
    else:
        running = _in_this_process(build, jobs)
    with running as (description, stream):
        if not description.get("repeats", True):
            say(f"{settings.name} gave other frames for the same seed and actions. {UNCLONABLE}")
        source = description | {"seed": int(seed), "policy": "own" if callable(policy) else policy}
        stream = track(stream, f"Recording {settings.name}", episodes)
        recording = write_recording(out, stream, source)
    if short := [len(actions) for actions in recording.actions if len(actions) < steps]:
        say(f"{len(short)} of {episodes} episodes ended early, the shortest at step {min(short)}.")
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


@contextmanager
def _in_this_process(build: Callable[[], World], jobs: Iterable[Job]) -> Iterator[Stream]:
    with closing(build()) as world:
        yield world.describe(), (world.episode(*job) for job in jobs)


@contextmanager
def _in_workers(build: Callable[[], World], jobs: Iterable[Job], workers: int) -> Iterator[Stream]:
    # Unlike the standard pool, loky's does not run the user's script again in each worker.
    pool = ProcessPoolExecutor(
        workers, initializer=_Worker.hire, initargs=(build,), env=WORKER_ENVIRONMENT
    )
    waiting: deque[Future[Episode]] = deque()

    def in_order() -> Iterator[Episode]:
        for job in jobs:
            waiting.append(pool.submit(_Worker.episode, job))
            if len(waiting) > 2 * workers:  # bounds memory when the disk is the slower side
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()

    try:
        starts = [pool.submit(_Worker.describe) for _ in range(workers)]  # all side by side
        yield starts[0].result(), in_order()
    except PicklingError as error:
        raise InputError(
            "policy",
            "it cannot be copied to another process",
            "Let it open its files and connections itself, when it is first called.",
        ) from error
    finally:
        pool.shutdown(kill_workers=bool(waiting))  # idle workers get to close their simulators


class _Worker:
    """What a worker's process does. Its world starts within a job, so that errors come back."""

    build: Callable[[], World]

    @classmethod
    def hire(cls, build: Callable[[], World]) -> None:
        cls.build = staticmethod(build)

    @classmethod
    @cache
    def world(cls) -> World:
        _seed_globals(0)
        world = cls.build()
        atexit.register(world.close)
        return world

    @classmethod
    def describe(cls) -> dict[str, Any]:
        return cls.world().describe()

    @classmethod
    def episode(cls, job: Job) -> Episode:
        world = cls.world()
        _seed_globals(int(job[0].spawn(1)[0].integers(MAX_SEED)))
        return world.episode(*job)


def _seed_globals(seed: int) -> None:
    """A user's environment or policy may draw from these, which would tie it to its worker."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
