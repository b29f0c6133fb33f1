"""The action log, cut into segments, and dead reckoning along it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from worldclone.data.episode import Actions, Floats
from worldclone.models.actions import ActionSpace
from worldclone.models.commands import LAGS, vector_terms
from worldclone.survey.geometry.se2 import SE2, Complex, Indices, Mask


@dataclass(frozen=True, eq=False)
class Odometry:
    """N frames, cut into segments. Given the motions, a segment is rigid and only its start is
    unknown."""

    actions: Indices
    """(N,) the action that led into each frame; -1 where a segment starts."""
    moved: Mask
    """(N,) whether that action took place, or was blocked."""
    action_count: int
    vector_terms: Floats | None = None
    """(N, F) of continuous actions, from `commands.vector_terms`. They are all action 0."""
    unseen: Mask | None = None
    """(N,) frames that are never `fresh`, unless they begin a segment."""

    @staticmethod
    def of(walks: Sequence[Actions], space: ActionSpace) -> "Odometry":
        """A segment for the actions (T,) or (T, K) of each walk, of which none was blocked."""
        linked = np.concatenate([np.arange(len(walk) + 1) > 0 for walk in walks])
        taken = np.zeros((len(linked), *walks[0].shape[1:]), walks[0].dtype)
        taken[linked] = np.concatenate(walks)
        if isinstance(space, int):
            return Odometry(np.where(linked, taken, -1), linked, space)
        terms = vector_terms(torch.from_numpy(taken).double(), space).numpy()
        return Odometry(linked - 1, linked, 1, terms)

    def __len__(self) -> int:
        return len(self.actions)

    def unblocked(self) -> "Odometry":
        """For an agent with momentum, whom a wall slows but never blocks."""
        return replace(self, moved=self.actions >= 0)

    def cut(self, starts: Mask) -> "Odometry":
        """With further segments, which begin at these frames (N,)."""
        return replace(self, actions=np.where(starts, -1, self.actions), moved=self.moved & ~starts)

    def take(self, frames: Indices | Mask) -> "Odometry":
        """Of whole segments."""
        terms = None if self.vector_terms is None else self.vector_terms[frames]
        return Odometry(self.actions[frames], self.moved[frames], self.action_count, terms)

    @cached_property
    def starts(self) -> Indices:
        """(L,) each segment's first frame."""
        return np.flatnonzero(self.actions < 0)

    @cached_property
    def ends(self) -> Indices:
        """(L,) the frame after each segment's last."""
        return np.append(self.starts[1:], len(self))

    @cached_property
    def segment(self) -> Indices:
        """(N,) each frame's segment."""
        return np.cumsum(self.actions < 0) - 1

    @cached_property
    def ages(self) -> Indices:
        """(N,) the steps since the segment began."""
        return np.arange(len(self)) - self.starts[self.segment]

    @cached_property
    def recent_terms(self) -> Floats:
        """(N, LAGS · F): those of the last actions, the latest first. Before a segment there are
        none. An index has a term for each action."""
        terms = (
            np.eye(self.action_count)[self.actions]
            if self.vector_terms is None
            else self.vector_terms
        )
        earlier = np.arange(len(self))[:, None] - np.arange(LAGS)
        known = np.arange(LAGS) < self.ages[:, None]
        return (terms[earlier.clip(min=0)] * known[..., None]).reshape(len(self), -1)

    @cached_property
    def fresh(self) -> Mask:
        """(N,) the frames that do not repeat the one before."""
        return (self.moved if self.unseen is None else self.moved & ~self.unseen) | (
            self.actions < 0
        )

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
        strides, turns = motions.take(self.actions)
        return self.integrate(SE2(strides * self.moved, turns * self.moved))

    def integrate(self, steps: SE2) -> SE2:
        """(N,) poses from each segment's start, given the step (N,) into each frame."""
        linked = self.actions >= 0
        heading = self.running_sum(steps.heading * linked)
        strides = np.roll(np.exp(1j * heading), 1) * steps.position * linked
        return SE2(self.running_sum(strides), heading)

    def running_sum(self, values: NDArray[Any]) -> NDArray[Any]:
        """The cumulative sum along each segment, from zero at its start."""
        total = np.cumsum(values, 0, dtype=np.result_type(values, np.float64))
        return total - total[self.starts][self.segment]

    def segment_mean(self, values: NDArray[Any]) -> NDArray[Any]:
        """(N, ...) → (L, ...)."""
        lengths = self.ends - self.starts
        return (np.add.reduceat(values, self.starts).T / lengths).T

    def trajectories(
        self, latents: Floats, actions: Actions, chosen: Mask
    ) -> list[tuple[Floats, Actions]]:
        """Of each `chosen` segment (L,): its latents (T+1, D), and the actions (T,) between."""
        spans = zip(self.starts[chosen], self.ends[chosen], strict=True)
        return [(latents[first:stop], actions[first + 1 : stop]) for first, stop in spans]

    def blocked_rates(self) -> Floats:
        """(A,) the share of each action's attempts that did not move."""
        taken = self.actions >= 0
        blocked = np.bincount(self.actions[taken], ~self.moved[taken], self.action_count)
        return blocked / np.bincount(self.actions[taken], minlength=self.action_count).clip(min=1)

    def _taken(self) -> Mask:
        return (self.actions[:, None] == np.arange(self.action_count)) & self.moved[:, None]
