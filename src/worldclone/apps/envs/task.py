"""What every environment shares: its spaces, its options, and rewards from frames alone."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from worldclone.clone import CloneInfo
from worldclone.data.episode import Actions, Floats, Frames
from worldclone.data.errors import InputError, check_choice
from worldclone.data.frames import Size, resize

GLANCE_PIXELS = 8
"""Goals are compared at this size, so that half a turn or half a step does not spoil a match."""
DEFAULT_TOLERANCE = 0.02
RENDER_FPS = 10

Reward = Callable[[Frames], tuple[float, bool]]
"""A frame (H, W, 3) → the reward, and whether the episode ends."""


class Task(NamedTuple):
    """It sees only frames, so it means the same in a clone and in the source."""

    goal: Floats | None
    reward: Reward | None
    tolerance: float

    @classmethod
    def of(cls, goal: ArrayLike | None, reward: Reward | None, tolerance: float) -> "Task":
        if not tolerance > 0:
            raise InputError("tolerance", f"{tolerance} is not allowed", "Give a number above 0.")
        if reward is not None and (goal is not None or not callable(reward)):
            raise InputError(
                "reward", "it is no function, or a goal is given too", "Give one of the two."
            )
        return cls(None, reward, tolerance).aimed_at(goal)

    def aimed_at(self, goal: ArrayLike | None) -> "Task":
        """With a new goal frame (H, W, 3), if one is given."""
        if goal is None:
            return self
        frame = np.asarray(goal)
        if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3 or not frame.size:
            raise InputError(
                "goal", f"it is {frame.dtype} of shape {frame.shape}", "Give uint8 (H, W, 3)."
            )
        return Task(_glance(frame), None, self.tolerance)

    def judge(self, frames: Frames) -> tuple[Floats, NDArray[np.bool_]]:
        """(B, H, W, 3) → the rewards (B,), and which episodes end."""
        if self.reward is not None:
            rewards, ended = zip(*map(self.reward, frames), strict=True)
            return np.array(rewards, float), np.array(ended, bool)
        if self.goal is None:
            return np.zeros(len(frames)), np.zeros(len(frames), bool)
        reached = np.square(_glance(frames) - self.goal).mean((1, 2, 3)) < self.tolerance
        return reached.astype(float), reached


def _glance(frames: Frames) -> Floats:
    return resize(frames, (GLANCE_PIXELS, GLANCE_PIXELS)) / 127.5


def frame_space(size: Size) -> spaces.Space[Any]:
    return spaces.Box(0, 255, (*size, 3), np.uint8)


def action_space(info: CloneInfo) -> spaces.Space[Any]:
    if not info.action_shape:
        return spaces.Discrete(len(info.actions))
    low, high = np.array(info.action_bounds, np.float32).T
    return spaces.Box(low, high)


def own_actions(numbers: list[int], actions: ArrayLike) -> Actions:
    """An environment's actions 0, 1, … → the data's `numbers`. Without any, they are vectors."""
    actions = np.asarray(actions)
    if not numbers or not actions.size:
        return actions
    if actions.dtype.kind not in "iu" or actions.min() < 0 or actions.max() >= len(numbers):
        raise InputError(
            "action", f"{actions} is not allowed", f"Give whole numbers below {len(numbers)}."
        )
    return np.array(numbers)[actions]


def read_options(options: dict[str, Any] | None, known: Collection[str]) -> dict[str, Any]:
    for key in options or {}:
        check_choice("options", key, known)
    return options or {}


def checked_mask(given: ArrayLike, count: int) -> NDArray[np.bool_]:
    mask = np.asarray(given)
    if mask.dtype != bool or mask.shape != (count,):
        raise InputError("reset_mask", "it does not fit", f"Give {count} booleans.")
    return mask


def check_render_mode(mode: str | None) -> None:
    if mode is not None:
        check_choice("render_mode", mode, ["rgb_array"])
