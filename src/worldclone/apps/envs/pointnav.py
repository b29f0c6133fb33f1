"""`worldclone:PointNav-v0`: walk to a goal whose distance and bearing are known."""

from numbers import Real
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from worldclone.apps.envs import task
from worldclone.apps.envs.single import WalkerEnv
from worldclone.apps.envs.walkers import CloneWalkers, Flags, SourceWalkers, Walkers
from worldclone.apps.real import as_clone
from worldclone.clone import Clone
from worldclone.data.episode import Floats
from worldclone.data.errors import InputError, check_choice, require_whole
from worldclone.data.files import PathLike
from worldclone.simulation.alignment import as_points
from worldclone.simulation.inputs import drawn_size

MAX_STEPS = 500
# Lengths are in steps.
SUCCESS_DISTANCE, NEAREST_GOAL, FARTHEST_DEPTH = 1.0, 4.0, 40.0
SUCCESS_REWARD, SLACK_REWARD = 10.0, -0.04
"""Beside a reward of 1 for each step of geodesic progress."""
GOAL_TRIES = 100

Observation = dict[str, Any]


class PointNavVectorEnv(VectorEnv[Observation, Any, Any]):
    """A walker that ends starts anew at its next step. Lengths are in the unit of `Clone.pose`."""

    metadata = WalkerEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        path: Clone | PathLike,
        num_envs: int = 1,
        simulator: str = "clone",
        *,
        depth: bool = False,
        size: int | None = None,
        success_distance: float | None = None,
        min_distance: float | None = None,
        max_distance: float = np.inf,
        max_steps: int = MAX_STEPS,
        max_episode_steps: int | None = None,
        trust: bool = False,
        render_mode: str | None = None,
    ) -> None:
        self.max_steps = max_steps if max_episode_steps is None else max_episode_steps
        require_whole("num_envs", num_envs, 1)
        require_whole("max_steps", self.max_steps, 1)
        check_choice("simulator", simulator, ("clone", "source"))
        task.check_render_mode(render_mode)
        self.clone, self.num_envs, self.render_mode = as_clone(path), num_envs, render_mode
        info = self.clone.info
        self._size, self._unit, self._depth = drawn_size(info, size), info.axes.scale, depth
        self._radius = self._in_steps("success_distance", success_distance, SUCCESS_DISTANCE, 0)
        nearest = max(NEAREST_GOAL, 2 * self._radius)
        self._nearest = self._in_steps("min_distance", min_distance, nearest, self._radius)
        self._farthest = self._in_steps("max_distance", max_distance, np.inf, self._nearest)
        self.walkers: Walkers = (
            CloneWalkers(self.clone)
            if simulator == "clone"
            else SourceWalkers(self.clone, num_envs, depth, trust)
        )

        bounds = np.array([[0, -np.pi], [np.finfo(np.float32).max, np.pi]], np.float32)
        sensors = {"rgb": task.frame_space(self._size), "goal": spaces.Box(*bounds)}
        if depth:
            sensors["depth"] = spaces.Box(0, FARTHEST_DEPTH * self._unit, self._size, np.float32)
        self.single_observation_space = spaces.Dict(sensors)
        self.single_action_space = task.action_space(info)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

        self._fields = np.zeros((num_envs, len(self.walkers.geodesics.points)), np.float32)
        self._goals = np.zeros(num_envs, complex)
        self._shortest, self._walked, self._steps = np.zeros((3, num_envs))
        self._ended: Flags | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        options = task.read_options(options, ["reset_mask"])
        chosen = np.ones(self.num_envs, bool)
        if "reset_mask" in options:
            chosen = task.checked_mask(options["reset_mask"], self.num_envs)
            self._ended = self._require_reset() & ~chosen
        else:
            self._ended = ~chosen
        self._begin(chosen)
        return self._observe(), self._info()

    def step(self, actions: Any) -> tuple[Observation, Floats, Flags, Flags, dict[str, Any]]:
        going, taken = ~self._require_reset(), task.own_actions(self.clone.info.actions, actions)
        if taken.shape[:1] != (self.num_envs,):
            raise InputError("actions", f"the shape is {taken.shape}", "Give one for each walker.")
        before, left = as_points(self._poses), self._left
        self.walkers.step(taken)
        self._walked += abs(as_points(self.walkers.poses()) - before)
        self._steps += 1
        self._begin(~going)
        terminated, truncated = self._left <= self._radius, self._steps >= self.max_steps
        rewards = left - self._left + SLACK_REWARD + SUCCESS_REWARD * terminated
        self._ended = terminated | truncated
        return self._observe(), rewards * going, terminated, truncated & ~terminated, self._info()

    def render(self) -> Any:
        self._require_reset()
        return tuple(self.walkers.frames(self._size)) if self.render_mode else None

    def close_extras(self, **_: Any) -> None:
        if hasattr(self, "walkers"):
            self.walkers.close()

    def _in_steps(self, name: str, length: float | None, default: float, above: float) -> float:
        if length is None:
            return default
        if not (isinstance(length, Real) and length > above * self._unit):
            raise InputError(name, f"{length!r} is too short", f"Give over {above * self._unit:g}.")
        return float(length) / self._unit

    def _require_reset(self) -> Flags:
        if self._ended is None:
            raise gymnasium.error.ResetNeeded("Call reset first.")
        return self._ended

    def _begin(self, chosen: Flags) -> None:
        """New episodes for the chosen walkers, and the poses and distances of all."""
        if chosen.any():
            starts = [self._draw_episode(row) for row in np.flatnonzero(chosen).tolist()]
            self.walkers.place(chosen, np.array(starts))
        self._poses: Floats = self.walkers.poses()
        self._left: Floats = self.walkers.geodesics.distances(self._fields, as_points(self._poses))
        self._shortest[chosen] = self._left[chosen]
        self._walked[chosen] = self._steps[chosen] = 0

    def _draw_episode(self, row: int) -> list[float]:
        """Set a goal anywhere on the free ground → a start at an allowed distance from it."""
        geodesics, rng = self.walkers.geodesics, self.np_random
        for goal in rng.integers(len(geodesics.points), size=GOAL_TRIES):
            field = geodesics.field(goal)
            if len(
                starts := geodesics.points[(field >= self._nearest) & (field <= self._farthest)]
            ):
                self._fields[row], self._goals[row] = field, geodesics.points[goal]
                start = rng.choice(starts)
                return [start.real, start.imag, rng.uniform(-np.pi, np.pi)]
        raise InputError("min_distance", "no two places lie so far apart", "Give a smaller one.")

    def _observe(self) -> Observation:
        offsets = (self._goals - as_points(self._poses)) * np.exp(-1j * self._poses[:, 2])
        goal = np.column_stack([abs(offsets) * self._unit, np.angle(offsets)]).astype(np.float32)
        seen: Observation = {"rgb": self.walkers.frames(self._size), "goal": goal}
        if self._depth:
            depths = self.walkers.depths(self._size).astype(float).clip(max=FARTHEST_DEPTH)
            seen["depth"] = (depths * self._unit).astype(np.float32)
        return seen

    def _info(self) -> dict[str, Any]:
        success = self._left <= self._radius
        found = {
            "success": success,
            "spl": success * self._shortest / np.maximum(self._shortest, self._walked),
            "distance_to_goal": self._left * self._unit,
        }
        return found | {f"_{name}": np.ones(self.num_envs, bool) for name in found}


class PointNavEnv(gymnasium.Env[Observation, Any]):
    """A batch of one, which takes the same arguments."""

    metadata = WalkerEnv.metadata

    def __init__(self, path: Clone | PathLike, simulator: str = "clone", **options: Any) -> None:
        self.batch = PointNavVectorEnv(path, 1, simulator, **options)
        self.observation_space = self.batch.single_observation_space
        self.action_space, self.render_mode = self.batch.single_action_space, self.batch.render_mode

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.batch.np_random = self.np_random
        seen, info = self.batch.reset(options=options)
        return _first(seen), _first(info)

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        seen, rewards, terminated, truncated, info = self.batch.step(np.asarray(action)[None])
        return _first(seen), rewards.item(), terminated.item(), truncated.item(), _first(info)

    def render(self) -> Any:
        frames = self.batch.render()
        return frames and frames[0]

    def close(self) -> None:
        self.batch.close()


def _first(batch: dict[str, Any]) -> dict[str, Any]:
    return {k: x[0] if x.ndim > 1 else x.item() for k, x in batch.items() if not k.startswith("_")}
