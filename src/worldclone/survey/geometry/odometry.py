"""Dead reckoning. A position is a complex number, so a rotation is a product."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import Floats

Complex = NDArray[np.complex128]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

FEWEST_HELD = 32


class Poses(NamedTuple):
    """Rigid motions of the plane: poses, the legs' starts, or what each action does."""

    position: Complex
    heading: Floats
    """In radians, counter-clockwise."""

    def at(self, index: Indices | Mask | slice | tuple[Any, ...]) -> "Poses":
        return Poses(self.position[index], self.heading[index])

    def then(self, motion: "Poses") -> "Poses":
        """Where a motion in the walker's own frame leads."""
        position = self.position + np.exp(1j * self.heading) * motion.position
        return Poses(position, self.heading + motion.heading)

    def gap_to(self, other: "Poses") -> Floats:
        """(..., 3): what must be added to x, y and heading."""
        return Poses(other.position - self.position, other.heading - self.heading).table()

    def moved(self, change: Floats) -> "Poses":
        """By (..., 3) added to x, y and heading."""
        return Poses.of(self.table() + change)

    def steps(self) -> "Poses":
        """Along the last axis, the motion into each pose. The first is meaningless."""
        before = Poses(np.roll(self.position, 1, -1), np.roll(self.heading, 1, -1))
        steps = before.inverse().then(self)
        return Poses(steps.position, wrap(steps.heading))

    def inverse(self) -> "Poses":
        return Poses(-np.exp(-1j * self.heading) * self.position, -self.heading)

    @staticmethod
    def of(table: Floats) -> "Poses":
        """From (..., 3) as x, y, heading."""
        table = table.astype(np.float64)
        return Poses(table[..., 0] + 1j * table[..., 1], table[..., 2])

    @staticmethod
    def of_latents(latents: Floats) -> "Poses":
        """From (..., 4) as x, y, cos, sin."""
        x, y, cos, sin = np.moveaxis(latents.astype(np.float64), -1, 0)
        return Poses(x + 1j * y, np.arctan2(sin, cos))

    def table(self) -> Floats:
        """(..., 3) as x, y and a heading within ±π."""
        return np.stack([self.position.real, self.position.imag, wrap(self.heading)], -1)

    def latents(self) -> Floats:
        """(..., 4) as x, y, cos, sin."""
        parts = self.position.real, self.position.imag, np.cos(self.heading), np.sin(self.heading)
        return np.stack(parts, -1).astype(np.float32)


def wrap(angles: Floats) -> Floats:
    return (angles + np.pi) % (2 * np.pi) - np.pi


@dataclass(frozen=True, eq=False)
class Walks:
    """N frames, cut into legs. Given the motions, a leg is rigid and only its start is unknown."""

    actions: Indices
    """(N,) the action that led into each frame; -1 where a leg starts."""
    moved: Mask
    """(N,) whether that action took place, or was refused."""
    action_count: int

    def __len__(self) -> int:
        return len(self.actions)

    def unrefused(self) -> "Walks":
        """For a walker with momentum, whom a wall slows but never refuses."""
        return Walks(self.actions, self.actions >= 0, self.action_count)

    def at_full_speed(self) -> "Walks":
        """Only the steps whose action was also the two before, of each action that has enough."""
        held = self.moved & (
            np.stack([np.roll(self.actions, k) for k in (1, 2)]) == self.actions
        ).all(0)
        rare = np.bincount(self.actions[held], minlength=self.action_count) < FEWEST_HELD
        return Walks(self.actions, held | self.moved & rare[self.actions], self.action_count)

    @cached_property
    def starts(self) -> Indices:
        """(L,) each leg's first frame."""
        return np.flatnonzero(self.actions < 0)

    @cached_property
    def leg(self) -> Indices:
        """(N,) each frame's leg."""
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
        """(N, A) how often each action has taken place since the leg began."""
        return self.running_sum(self._taken())

    def heading_sums(self, turns: Floats) -> Complex:
        """(N, A): for each action, the sum of the headings that it moved from, as unit vectors.

        The position is this times the displacements.
        """
        before = np.roll(np.exp(1j * (self.counts @ turns)), 1)
        return self.running_sum(self._taken() * before[:, None])

    def reckon(self, motions: Poses) -> Poses:
        """(N,) poses, each from its leg's start."""
        heading = self.running_sum(motions.heading[self.actions] * self.moved)
        steps = np.roll(np.exp(1j * heading), 1) * motions.position[self.actions] * self.moved
        return Poses(self.running_sum(steps), heading)

    def running_sum(self, values: NDArray[Any]) -> NDArray[Any]:
        """The cumulative sum along each leg, from zero at its start."""
        total = np.cumsum(values, 0, dtype=np.result_type(values, np.float64))
        return total - total[self.starts][self.leg]

    def leg_mean(self, values: NDArray[Any]) -> NDArray[Any]:
        """(N, ...) → (L, ...)."""
        lengths = np.diff(self.starts, append=len(self))
        return (np.add.reduceat(values, self.starts).T / lengths).T

    def refusal_rates(self) -> Floats:
        """(A,) the share of each action's attempts that did not move."""
        taken = self.actions >= 0
        refused = np.bincount(self.actions[taken], ~self.moved[taken], self.action_count)
        return refused / np.bincount(self.actions[taken], minlength=self.action_count).clip(min=1)

    def _taken(self) -> Mask:
        return (self.actions[:, None] == np.arange(self.action_count)) & self.moved[:, None]
