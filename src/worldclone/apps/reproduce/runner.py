"""Running stages side by side, each on one core."""

import os
import signal
import warnings
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor

from worldclone import progress
from worldclone.apps.reproduce.experiments import Setup
from worldclone.apps.reproduce.stages import Stage
from worldclone.apps.reproduce.store import perform
from worldclone.worlds.workers import WORKER_ENVIRONMENT, follow

ONE_CORE = WORKER_ENVIRONMENT | dict.fromkeys(
    ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "LOKY_MAX_CPU_COUNT"), "1"
)
SAVING_S = 10.0
"""How long the workers get to save their stages after Ctrl-C."""

Submit = Callable[[Stage], Future[dict[str, Any]]]


def run_stages(setup: Setup, stages: list[Stage], jobs: int) -> Generator[Stage, None, None]:
    """Always start the first stage that is ready, and yield each as it finishes.

    An error stops only the stages that need its own. It is raised once the rest are done.
    """
    waiting, unfinished = list(stages), {stage.name for stage in stages}
    running: dict[Future[dict[str, Any]], Stage] = {}
    errors: list[Exception] = []
    with _workers(setup, jobs) if jobs > 1 else _this_process(setup) as submit:
        while True:
            ready = [s for s in waiting if unfinished.isdisjoint(need.name for need in s.needs)]
            for stage in ready[: jobs - len(running)]:
                waiting.remove(stage)
                running[submit(stage)] = stage
            if not running:
                break
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                stage = running.pop(future)
                try:
                    record = future.result()
                except Exception as error:  # hours of other stages should not wait for its repair
                    errors.append(error)
                    progress.say(f"{stage.name} stopped: {error}")
                    continue
                unfinished.remove(stage.name)
                failure = record["result"].get("failure")
                progress.say(
                    f"[{len(stages) - len(unfinished)}/{len(stages)}] {stage.name}: "
                    f"{duration(record['seconds'])}{f', and failed: {failure}' if failure else ''}"
                )
                yield stage
    if errors:
        raise errors[0]


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 2 * 3600 else f"{seconds / 3600:.1f} h"


@contextmanager
def _this_process(setup: Setup) -> Iterator[Submit]:
    def submit(stage: Stage) -> Future[dict[str, Any]]:
        future: Future[dict[str, Any]] = Future()
        try:
            future.set_result(perform(setup, stage))
        except Exception as error:
            future.set_exception(error)
        return future

    yield submit


@contextmanager
def _workers(setup: Setup, jobs: int) -> Iterator[Submit]:
    def submit(stage: Stage) -> Future[dict[str, Any]]:
        futures.append(pool.submit(_perform_until_ctrl_c, setup, stage))
        return futures[-1]

    futures: list[Future[dict[str, Any]]] = []
    pool = ProcessPoolExecutor(jobs, initializer=follow, initargs=(os.getpid(),), env=ONE_CORE)
    try:
        with warnings.catch_warnings():
            # The pool replaces a worker whose memory grew in a stage, which loses nothing.
            warnings.filterwarnings("ignore", "A worker stopped while some jobs")
            yield submit
    except (GeneratorExit, KeyboardInterrupt):
        wait(futures, SAVING_S)  # a terminal sends Ctrl-C to the workers too
        raise
    finally:
        pool.shutdown(kill_workers=not all(future.done() for future in futures))


def _perform_until_ctrl_c(setup: Setup, stage: Stage) -> dict[str, Any]:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return perform(setup, stage)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
