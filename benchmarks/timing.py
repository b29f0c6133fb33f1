"""The benchmarks' clock, and the one way in which a baseline is timed."""

import os
import resource
import statistics
import sys
import time
from collections.abc import Callable

BUSY = "WORLDCLONE_BENCHMARK_BUSY"
"""If this variable is set, core-seconds stand in for wall time, here and in every child."""
MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024
FAMILY = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)


def core_seconds() -> float:
    """Since the start of this process, with those of its children that have ended."""
    return sum(used.ru_utime + used.ru_stime for used in map(resource.getrusage, FAMILY))


def peak_mb() -> float:
    """Of this process, or of its largest child that has ended."""
    return max(used.ru_maxrss for used in map(resource.getrusage, FAMILY)) * MAXRSS_BYTES / 1e6


def now() -> float:
    return core_seconds() if BUSY in os.environ else time.time()


def median_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The time of `work`, after one call that warms it up."""
    work()
    times = []
    for _ in range(repeats):
        start = now()
        work()
        times.append(now() - start)
    return statistics.median(times)
