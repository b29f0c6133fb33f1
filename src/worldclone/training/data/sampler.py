"""Random clips from episodes, through a pool of bounded size on the training device."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from worldclone.data.episode import Actions
from worldclone.training.engine.distributed import distributed_context

Trajectory = tuple[NDArray[Any], Actions]
"""The frames or latents (T+1, ...) of one episode, and its actions (T,)."""

POOL_BYTES = 1 << 30
GPU_POOL_SHARE = 0.25
"""Of a CUDA device's memory."""
# Where the data outgrow the pool, one new frame is read for this many that are drawn.
DRAWS_PER_READ = 8
READ_AHEAD_SHARE = 1 / 32
"""Of `POOL_BYTES`, or of a smaller pool. At least one episode is read ahead."""


class Batch(NamedTuple):
    values: Tensor
    """(B, L, ...). A clip from a shorter episode repeats its last frame."""
    actions: Tensor
    """(B, L-1), or (B, L-1, K) for vectors."""
    valid: Tensor
    """(B, L): false for those repeats."""


class Clips:
    """Draws clips from the episodes that `read(index)` gives, by PyTorch's global seed.

    The episodes, of these `lengths` in frames, take turns in a shuffled order that repeats for
    ever. The pool is a ring that holds the latest turns, and a thread reads the next ones.
    """

    def __init__(
        self,
        read: Callable[[int], Trajectory],
        lengths: Sequence[int],
        device: torch.device,
        pool_bytes: int | None = None,
    ) -> None:
        seed = int(torch.randint(1 << 62, ()))
        self._random = np.random.default_rng([seed, distributed_context().rank])
        self._order = self._random.permutation(len(lengths))
        self._starts = np.cumsum([0, *np.asarray(lengths)[self._order]])
        self._read, self._reader = read, ThreadPoolExecutor(1)
        self._coming = deque([self._request(0)])
        self._requested = 1
        values, actions = map(torch.tensor, (part[:1] for part in self._coming[0].result()))

        pool_bytes = pool_bytes or _pool_bytes(device)
        self._room = pool_bytes // values.nbytes
        self._ahead = max(1, int(min(pool_bytes, POOL_BYTES) * READ_AHEAD_SHARE) // values.nbytes)
        self._whole = self._starts[-1] <= self._room or len(lengths) == 1
        rows = min(int(self._starts[-1]), max(self._room, *lengths))
        self._values = values.new_empty((rows, *values.shape[1:]), device=device)
        self._actions = actions.new_zeros((rows, *actions.shape[1:]), device=device)
        # The pool holds turns up to `_loaded`, and should hold them up to `_admitted`.
        self._loaded = 0
        self._admitted = len(lengths) if self._whole else max(2, self._turn(self._room) + 1)
        self._credit = 0.0

    def draw(self, clips: int, length: int) -> Batch:
        """Clips of `length` frames, from episodes in proportion to their length."""
        if not self._whole:
            self._credit += clips * length / DRAWS_PER_READ
            while self._credit > 0:
                self._admitted += 1
                self._credit -= int(self._start(self._admitted) - self._start(self._admitted - 1))
        if self._loaded < self._admitted:
            self._load()
        chosen = self._random.choice(len(self._sizes), clips, p=self._sizes / self._sizes.sum())
        sizes = self._sizes[chosen, None]
        times = self._random.integers(np.maximum(sizes - length, 0) + 1) + np.arange(length)
        places = (self._places[chosen, None] + np.minimum(times, sizes - 1)) % len(self._values)
        rows, valid = (
            torch.from_numpy(array).to(self._values.device, non_blocking=True)
            for array in (places, times < sizes)
        )
        return Batch(_take(self._values, rows), _take(self._actions, rows[:, :-1]), valid)

    def state(self) -> dict[str, Any]:
        """All that decides later draws. Which episodes have been read is then settled too."""
        wait(self._coming)
        random = self._random.bit_generator.state
        return {"random": random, "admitted": self._admitted, "credit": self._credit}

    def restore(self, state: dict[str, Any]) -> None:
        """Before the first draw."""
        self._random.bit_generator.state, self._credit = state["random"], state["credit"]
        if not self._whole:  # another device may have had a pool of another size
            self._admitted = max(self._admitted, state["admitted"])

    def _load(self) -> None:
        """Fill the ring with the latest turns that fit: at least one."""
        oldest = self._turn(self._start(self._admitted) - self._room - 1) + 1
        first = max(0, min(oldest, self._admitted - 1))
        for turn in range(max(first, self._loaded), self._admitted):
            values, actions = self._fetch(turn)
            # The action at an episode's last frame is zero, and so are those of its repeats.
            actions = np.concatenate([actions, np.zeros((1, *actions.shape[1:]), actions.dtype)])
            _put(self._values, int(self._start(turn)), values)
            _put(self._actions, int(self._start(turn)), actions)
        self._loaded = self._admitted
        bounds = self._start(np.arange(first, self._admitted + 1))
        self._places, self._sizes = bounds[:-1], np.diff(bounds)

    def _fetch(self, turn: int) -> Trajectory:
        """A turn's episode. `_coming` holds the turns just before `_requested`."""
        stop = self._turn(self._start(turn + 1) + self._ahead - 1) + 1
        stop = min(stop, self._admitted) if self._whole else stop
        self._coming.extend(map(self._request, range(max(turn, self._requested), stop)))
        self._requested = stop
        while len(self._coming) > stop - turn:  # turns that would leave the ring at once
            self._coming.popleft()
        return self._coming.popleft().result()

    def _request(self, turn: int) -> Future[Trajectory]:
        return self._reader.submit(self._read, int(self._order[turn % len(self._order)]))

    def _start(self, turn: Any) -> Any:
        """How many frames come before a turn, or before each of an array."""
        rounds, place = divmod(turn, len(self._order))
        return rounds * self._starts[-1] + self._starts[place]

    def _turn(self, frame: int) -> int:
        """The inverse of `_start`."""
        rounds, place = divmod(frame, self._starts[-1])
        return int(rounds * len(self._order) + np.searchsorted(self._starts, place, "right") - 1)


def _pool_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return POOL_BYTES
    return int(torch.cuda.get_device_properties(device).total_memory * GPU_POOL_SHARE)


def _put(ring: Tensor, start: int, array: NDArray[Any]) -> None:
    rows, start = torch.from_numpy(np.require(array, requirements=["C", "W"])), start % len(ring)
    fitting = min(len(rows), len(ring) - start)
    ring[start : start + fitting] = rows[:fitting]
    ring[: len(rows) - fitting] = rows[fitting:]


def _take(ring: Tensor, rows: Tensor) -> Tensor:
    # `index_select` copies whole rows, and plain indexing goes number by number.
    return ring.index_select(0, rows.flatten()).view(*rows.shape, *ring.shape[1:])
