"""The action log, cut into segments, and dead reckoning along it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import Floats
from worldclone.survey.geometry.se2 import SE2, Complex, Indices, Mask

FEWEST_HELD = 32


@dataclass(frozen=True, eq=False)
class Odometry:
    """N frames, cut into segments. Given the motions, a segment is rigid and only its start is
    unknown."""

    actions: Indices
    """(N,) the action that led into each frame; -1 where a segment starts."""
    moved: Mask
    """(N,) whether that action took place, or was blocked."""
    action_count: int

    def __len__(self) -> int:
        return len(self.actions)

    def unblocked(self) -> "Odometry":
        """For an agent with momentum, whom a wall slows but never blocks."""
        return Odometry(self.actions, self.actions >= 0, self.action_count)

    def cut(self, starts: Mask) -> "Odometry":
        """With further segments, which begin at these frames (N,)."""
        return Odometry(np.where(starts, -1, self.actions), self.moved & ~starts, self.action_count)

    def at_full_speed(self) -> "Odometry":
        """Only the steps whose action was also the two before, of each action that has enough."""
        held = self.moved & (
            np.stack([np.roll(self.actions, k) for k in (1, 2)]) == self.actions
        ).all(0)
        rare = np.bincount(self.actions[held], minlength=self.action_count) < FEWEST_HELD
        return Odometry(self.actions, held | self.moved & rare[self.actions], self.action_count)

    @cached_property
    def starts(self) -> Indices:
        """(L,) each segment's first frame."""
        return np.flatnonzero(self.actions < 0)

    @cached_property
    def segment(self) -> Indices:
        """(N,) each frame's segment."""
        return np.cumsum(self.actions < 0) - 1

    @cached_property
    def fresh(self) -> Mask:
        """(N,) the frames that do not repeat the one before."""
        return self.moved | (self.actions < 0)

    @cached_property
    def uses(self) -> Indices:
        """(A,) how often each action took place."""
        return np.bincount(self.actions[self.moved], minlength=self.action_count)

    @cached_property
    def counts(self) -> Floats:
        """(N, A) how often each action has taken place since the segment began."""
        return self.running_sum(self._taken())

    def heading_sums(self, turns: Floats) -> Complex:
        """(N, A): for each action, the sum of the headings that it moved from, as unit vectors.

        The position is this times the displacements.
        """
        before = np.roll(np.exp(1j * (self.counts @ turns)), 1)
        return self.running_sum(self._taken() * before[:, None])

    def dead_reckon(self, motions: SE2) -> SE2:
        """(N,) poses, each from its segment's start."""
        heading = self.running_sum(motions.heading[self.actions] * self.moved)
        steps = np.roll(np.exp(1j * heading), 1) * motions.position[self.actions] * self.moved
        return SE2(self.running_sum(steps), heading)

    def running_sum(self, values: NDArray[Any]) -> NDArray[Any]:
        """The cumulative sum along each segment, from zero at its start."""
        total = np.cumsum(values, 0, dtype=np.result_type(values, np.float64))
        return total - total[self.starts][self.segment]

    def segment_mean(self, values: NDArray[Any]) -> NDArray[Any]:
        """(N, ...) → (L, ...)."""
        lengths = np.diff(self.starts, append=len(self))
        return (np.add.reduceat(values, self.starts).T / lengths).T

    def blocked_rates(self) -> Floats:
        """(A,) the share of each action's attempts that did not move."""
        taken = self.actions >= 0
        blocked = np.bincount(self.actions[taken], ~self.moved[taken], self.action_count)
        return blocked / np.bincount(self.actions[taken], minlength=self.action_count).clip(min=1)

    def _taken(self) -> Mask:
        return (self.actions[:, None] == np.arange(self.action_count)) & self.moved[:, None]
