"""Running compiled loops, which release the GIL, on as many cores as PyTorch is allowed."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch


def in_threads(work: Callable[..., None], jobs: Sequence[tuple[Any, ...]]) -> None:
    """`work(*job)` for each job. No thread outlives the call, so the process may fork after it."""
    threads = max(1, min(torch.get_num_threads(), len(jobs)))

    def take_turns(first: int) -> None:
        for job in jobs[first::threads]:
            work(*job)

    if threads == 1:
        return take_turns(0)
    with ThreadPoolExecutor(threads - 1) as pool:
        others = pool.map(take_turns, range(1, threads))
        take_turns(0)
        list(others)
