"""Making episodes in order, in this process or in one for each core."""

from __future__ import annotations

import atexit
import os
import random
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from functools import cache
from multiprocessing import current_process
from pickle import PicklingError
from threading import Thread
from typing import Any

import numpy as np
import psutil
from joblib.externals.loky import ProcessPoolExecutor
from joblib.externals.loky.backend.utils import kill_process_tree

from worldclone.data.episode import Episode
from worldclone.data.errors import InputError
from worldclone.worlds.settings import MAX_SEED
from worldclone.worlds.world import Policy, World

# Each worker has one core, so Mesa's software renderer, BLAS and Numba should start no threads.
WORKER_ENVIRONMENT = {"LP_NUM_THREADS": "0", "OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}
WATCH_INTERVAL_S = 0.5

Job = tuple[np.random.Generator, int, Policy]
"""The arguments of `World.episode`."""
Running = tuple[dict[str, Any], Callable[[Iterable[Job]], Iterator[Episode]]]
"""A world's description, and the call that does jobs in it."""


@contextmanager
def in_this_process(build: Callable[[], World]) -> Iterator[Running]:
    with closing(build()) as world:
        yield world.describe(), lambda jobs: (world.episode(*job) for job in jobs)


@contextmanager
def in_workers(build: Callable[[], World], workers: int) -> Iterator[Running]:
    # Unlike the standard pool, loky's does not run the user's script again in each worker.
    pool = ProcessPoolExecutor(
        workers, initializer=_Worker.hire, initargs=(build, os.getpid()), env=WORKER_ENVIRONMENT
    )
    waiting: deque[Future[Episode]] = deque()

    def in_order(jobs: Iterable[Job]) -> Iterator[Episode]:
        for job in jobs:
            waiting.append(pool.submit(_Worker.episode, job))
            if len(waiting) > 2 * workers:  # bounds memory when the disk is the slower side
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()

    try:
        starts = [pool.submit(_Worker.describe) for _ in range(workers)]  # all side by side
        yield starts[0].result(), in_order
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
    def hire(cls, build: Callable[[], World], parent: int) -> None:
        cls.build = staticmethod(build)
        follow(parent)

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


def follow(parent: int) -> None:
    """Make this worker leave Ctrl-C, which reaches it too, to its parent, and end with that."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    """A killed parent cannot dismiss its workers, which would wait for a job for ever."""
    # `os.getppid` would not do: on Windows it goes on naming a parent that has ended.
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(WATCH_INTERVAL_S)
    kill_process_tree(current_process())  # a simulator may be a process of its own


def _seed_globals(seed: int) -> None:
    """A user's environment or policy may draw from these, which would tie it to its worker."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
