"""Random clips from episodes, through a pool of bounded size."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from worldclone.data.episode import Actions

Walk = tuple[NDArray[Any], Actions]
"""The frames or latents (T+1, ...) of one episode, and its actions (T,)."""

POOL_BYTES = 1 << 30
# Where the data outgrow the pool, one new frame is read for this many that are drawn.
DRAWS_PER_READ = 8


class Batch(NamedTuple):
    values: Tensor
    """(B, L, ...). A clip from a shorter episode repeats its last frame."""
    actions: Tensor
    """(B, L-1), or (B, L-1, K) for vectors."""
    valid: Tensor
    """(B, L): false for those repeats."""


class Clips:
    """Draws clips from `count` episodes, which `read(index)` gives, by PyTorch's global seed."""

    def __init__(
        self,
        read: Callable[[int], Walk],
        count: int,
        device: torch.device,
        pool_bytes: int = POOL_BYTES,
    ) -> None:
        self._read, self._device, self._room = read, device, pool_bytes
        self._random = np.random.default_rng(int(torch.randint(1 << 62, ())))
        self._waiting = deque(self._random.permutation(count).tolist())
        self._pool: deque[tuple[int, Walk]] = deque()
        self._whole = True
        self._credit = 0.0
        while self._waiting and self._whole:
            self._admit()

    def draw(self, clips: int, length: int) -> Batch:
        """Clips of `length` frames, from episodes in proportion to their length."""
        if not self._whole:
            self._credit += clips * length / DRAWS_PER_READ
            while self._credit > 0 and self._waiting:
                self._credit -= self._admit()
        walks = [walk for _, walk in self._pool]
        sizes = np.array([len(values) for values, _ in walks])
        chosen = self._random.choice(len(walks), clips, p=sizes / sizes.sum())
        starts = self._random.integers(np.maximum(sizes[chosen] - length, 0) + 1)
        values = np.empty((clips, length, *walks[0][0].shape[1:]), walks[0][0].dtype)
        actions = np.zeros((clips, length - 1, *walks[0][1].shape[1:]), walks[0][1].dtype)
        counts = np.minimum(sizes[chosen], length)
        for row, (index, start, count) in enumerate(zip(chosen, starts, counts, strict=True)):
            source, moves = walks[index]
            values[row, :count] = source[start : start + count]
            values[row, count:] = source[-1]
            actions[row, : count - 1] = moves[start : start + count - 1]
        valid = np.arange(length) < counts[:, None]
        return Batch(*(torch.from_numpy(a).to(self._device) for a in (values, actions, valid)))

    def _admit(self) -> int:
        """Read the next episode, in the place of the oldest if need be. Returns its length."""
        index = self._waiting.popleft()
        values, actions = self._read(index)
        self._pool.append((index, (values, actions)))
        self._room -= values.nbytes
        while self._room < 0 and len(self._pool) > 1:
            oldest, (dropped, _) = self._pool.popleft()
            self._waiting.append(oldest)
            self._room += dropped.nbytes
            self._whole = False
        return len(values)
