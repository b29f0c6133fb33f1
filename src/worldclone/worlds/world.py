"""What a world offers, and the part that all worlds on a floor plan share."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, ClassVar, Protocol

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from worldclone.data.episode import Actions, Episode, Frames, as_stored
from worldclone.data.errors import InputError, require_whole
from worldclone.data.frames import Size, fit_size
from worldclone.worlds import views
from worldclone.worlds.blocks import Scene
from worldclone.worlds.explorer import POLICIES
from worldclone.worlds.floor import Floor, Pose
from worldclone.worlds.moves import LOOKS, MOVES
from worldclone.worlds.settings import MIN_SIZE, Settings

MAX_VIEW_SIZE = 2048  # pixels
PLAN_WALL_HEIGHT = 3  # cells

Policy = str | Callable[[Any, np.random.Generator], Any]
"""The name of a built-in policy, or the user's call from an observation to an action."""


def ask(policy: Callable[..., Any], observation: Any, rng: np.random.Generator) -> Any:
    """A user's action, taken out of an array or tensor that holds only it."""
    action = policy(observation, rng)
    return action.item() if math.prod(getattr(action, "shape", [0])) == 1 else action


def read_vector(action: Any, space: Box) -> NDArray[np.float32]:
    """A continuous action as it is recorded -> (K,)."""
    with suppress(TypeError, ValueError):
        vector = np.array(action, np.float32).reshape(space.shape)
        if np.isfinite(vector).all():
            return vector
    raise InputError(
        "action", f"{str(action)[:80]} is not allowed", f"Give {space.shape[0]} finite numbers."
    )


class World(Protocol):
    """A simulator that is seen through a camera."""

    action_names: tuple[str, ...]
    vector_space: Box | None
    """The actions, where they are vectors and not numbers."""

    def reset(self, rng: np.random.Generator) -> Frames:
        """Start anew at a random place -> frame (H, W, 3)."""

    def step(self, action: Any) -> Frames:
        """Take one action -> frame (H, W, 3)."""

    def episode(self, rng: np.random.Generator, steps: int, policy: Policy) -> Episode:
        """Start anew and follow a policy. The result depends on the arguments alone."""

    def overview(self, size: int = 512) -> Frames:
        """The whole world from a high angle -> (size, size, 3)."""

    def top_down(self, size: int = 512) -> Frames:
        """The map, north up -> (H, W, 3), whose longer side is `size`."""

    def describe(self) -> dict[str, Any]:
        """What rebuilds this world, as JSON."""

    def close(self) -> None:
        """Release the simulator."""


class PlanarWorld(ABC):
    """A world whose frame depends on the walker's pose alone. Subclasses give `render`."""

    default_step: ClassVar[float]  # in the units of the poses
    default_turn: ClassVar[float]  # degrees
    stalled: ClassVar[float] = 0.3  # steps: a shorter advance counts as refused, as physics slides

    def __init__(self, settings: Settings, floor: Floor, longest_step: float) -> None:
        self.settings = settings
        self.floor = floor
        self.action_names = settings.moves
        self.vector_space: Box | None = None
        self.moves = [MOVES["noop" if name in LOOKS else name] for name in settings.moves]
        self.looks = [LOOKS.get(name, 0) for name in settings.moves]
        self.step_length = float(self.default_step if settings.step is None else settings.step)
        self.turn_degrees = float(self.default_turn if settings.turn is None else settings.turn)
        self.turn_angle = math.radians(self.turn_degrees)
        if not longest_step / 100 <= self.step_length <= longest_step:
            raise InputError(
                "step",
                f"{self.step_length} does not suit {settings.name}",
                f"Give {longest_step / 100:g} to {longest_step:g}.",
            )
        self.pose = Pose(*floor.centre(floor.roomy_cells[0]), 0.0)

    @abstractmethod
    def render(self, poses: NDArray[np.float32]) -> Frames:
        """Poses (N, 3) -> frames (N, H, W, 3)."""

    def place(self, pose: Pose) -> None:
        """Put the walker down, at rest."""
        self.pose = pose

    def advance(self, action: Any) -> None:
        """Take one action without drawing. A blocked step leaves the whole pose unchanged."""
        move = self.moves[action]
        target = move.apply(self.pose, self.step_length, self.turn_angle)
        if not move.travels or self.allows(target):
            self.pose = target

    def allows(self, target: Pose) -> bool:
        """Whether the walker may step from where it is to `target`."""
        return self.floor.allows(self.pose, target)

    def full_pose(self) -> tuple[float, ...]:
        """The pose, followed by the camera's height and pitch where a world has them."""
        return self.pose

    def observe(self) -> Frames:
        """What the walker sees now -> frame (H, W, 3)."""
        frame: Frames = self.render(np.array([self.full_pose()], np.float32))[0]
        return frame

    def reset(self, rng: np.random.Generator) -> Frames:
        """Start anew at a random place -> frame (H, W, 3)."""
        self.place(self.floor.random_pose(rng))
        return self.observe()

    def step(self, action: Any) -> Frames:
        """Take one action -> frame (H, W, 3)."""
        self.advance(self.checked(action))
        return self.observe()

    def checked(self, action: Any) -> Any:
        """A user's action, as `advance` takes it."""
        if self.vector_space is not None:
            return read_vector(action, self.vector_space)
        require_whole("action", action, 0, len(self.moves) - 1)
        return int(action)

    def choices(self, policy: str, rng: np.random.Generator) -> Iterator[Any]:
        """A built-in policy's actions, for ever."""
        return POLICIES[policy](self, rng)

    def walk(
        self, rng: np.random.Generator, steps: int, policy: str
    ) -> tuple[Actions, NDArray[np.float32]]:
        """Start anew and follow a policy without drawing -> actions, and T+1 full poses."""
        self.place(self.floor.random_pose(rng))
        actions, poses = [], [self.full_pose()]
        for action in islice(self.choices(policy, rng), steps):
            self.advance(action)
            actions.append(action)
            poses.append(self.full_pose())
        return as_stored(np.array(actions)), np.array(poses, np.float32)

    def episode(self, rng: np.random.Generator, steps: int, policy: Policy) -> Episode:
        """Start anew and follow a policy, drawing each distinct pose once."""
        if callable(policy):
            return self.watched_episode(rng, steps, policy)
        actions, poses = self.walk(rng, steps, policy)
        distinct, index = np.unique(poses, axis=0, return_inverse=True)
        return self._episode(self.render(distinct)[index.ravel()], actions, poses)

    def watched_episode(self, rng: np.random.Generator, steps: int, policy: Policy) -> Episode:
        """Start anew and follow a policy, drawing after each step."""
        frames, actions, poses = [self.reset(rng)], [], [self.full_pose()]
        choices = (
            (self.checked(ask(policy, frames[-1].copy(), rng)) for _ in range(steps))
            if callable(policy)
            else islice(self.choices(policy, rng), steps)
        )
        for action in choices:
            frames.append(self.step(action))
            actions.append(action)
            poses.append(self.full_pose())
        return self._episode(np.array(frames), np.array(actions), np.array(poses, np.float32))

    def _episode(self, frames: Frames, actions: Actions, poses: NDArray[np.float32]) -> Episode:
        if self.vector_space is not None:  # even if there are none
            actions = actions.reshape(-1, *self.vector_space.shape)
        rest = poses[:, 3:] if poses.shape[1] > 3 else None
        return Episode(frames, as_stored(actions), poses[:, :3], height_pitch=rest)

    def model(self) -> Scene:
        """The world in blocks, one for each cell of the floor plan. By default, the bare plan."""
        return views.plan_model(self.floor.walls, PLAN_WALL_HEIGHT)

    def overview(self, size: int = 512) -> Frames:
        """The whole world from a high angle -> (size, size, 3)."""
        require_whole("size", size, MIN_SIZE, MAX_VIEW_SIZE)
        return self._high_view(size)

    def top_down(self, size: int = 512) -> Frames:
        """A map of exactly `floor.extent`, north up -> (H, W, 3), whose longer side is `size`."""
        require_whole("size", size, MIN_SIZE, MAX_VIEW_SIZE)
        return self._top_view(fit_size(self.floor.walls.shape, size))

    def _high_view(self, size: int) -> Frames:
        return views.high_view(self.model(), size)

    def _top_view(self, size: Size) -> Frames:
        return views.top_view(self.model(), size)

    def describe(self) -> dict[str, Any]:
        """The settings with the step and turn in use, and the floor plan."""
        return self.settings.describe() | {
            "step": self.step_length,
            "turn": self.turn_degrees,
            "plan": self.floor.describe(),
        }

    def close(self) -> None:  # noqa: B027
        """Release the simulator."""
