"""Many walkers in one clone, stepped and drawn as one batch."""

from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from worldclone.apps.envs import task
from worldclone.apps.envs.single import SEEDS, WalkerEnv, checked, start_state
from worldclone.apps.envs.task import DEFAULT_TOLERANCE, Reward, Task
from worldclone.apps.real import as_clone
from worldclone.clone import Clone, CloneState
from worldclone.data.episode import Floats, Frames
from worldclone.data.errors import require_whole
from worldclone.data.files import PathLike

Flags = NDArray[np.bool_]


class CloneVectorEnv(VectorEnv[Frames, Any, Any]):
    """`make_vec("worldclone:Clone-v0")`. A walker that ends starts anew at its next step."""

    metadata = WalkerEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        path: Clone | PathLike,
        num_envs: int = 1,
        goal: ArrayLike | None = None,
        reward: Reward | None = None,
        tolerance: float = DEFAULT_TOLERANCE,
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
    ) -> None:
        require_whole("num_envs", num_envs, 1)
        if max_episode_steps is not None:
            require_whole("max_episode_steps", max_episode_steps, 1)
        task.check_render_mode(render_mode)
        self.clone, self.task = as_clone(path), Task.of(goal, reward, tolerance)
        self.num_envs, self.render_mode = num_envs, render_mode
        self.max_episode_steps = max_episode_steps or np.inf
        self.single_observation_space = task.frame_space(self.clone.info.size)
        self.single_action_space = task.action_space(self.clone.info)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._state: CloneState | None = None
        self._steps, self._ended = np.zeros(num_envs, int), np.zeros(num_envs, bool)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Frames, dict[str, Any]]:
        """With a `reset_mask`, only those walkers start anew, and any frames are theirs."""
        super().reset(seed=seed)
        options = task.read_options(options, ("goal", "state", "frames", "actions", "reset_mask"))
        self.task = self.task.aimed_at(options.get("goal"))
        if "state" in options:
            return self.set_state(options["state"]), self._info()
        if "reset_mask" not in options:
            return self.set_state(self._fresh(self.num_envs, options)), self._info()
        mask = task.checked_mask(options["reset_mask"], self.num_envs)
        self._restart(mask, options)
        self._frames[mask] = self.clone.decode(self.get_state()[mask])
        return self._frames.copy(), self._info()

    def step(self, actions: Any) -> tuple[Frames, Floats, Flags, Flags, dict[str, Any]]:
        taken = task.own_actions(self.clone.info.actions, actions)
        self._state = self.clone.step(self.get_state(), taken)
        self._steps += 1
        going = ~self._ended
        self._restart(~going, {})
        self._frames = self.clone.decode(self._state)
        rewards, terminated = self.task.judge(self._frames)
        rewards, terminated = np.where(going, rewards, 0.0), terminated & going
        truncated = self._steps >= self.max_episode_steps
        self._ended = terminated | truncated
        return self._frames.copy(), rewards, terminated, truncated, self._info()

    def render(self) -> Any:
        self.get_state()
        return tuple(self._frames.copy()) if self.render_mode else None

    def get_state(self) -> CloneState:
        """Where the walkers are. Indexing picks or repeats some of them."""
        if self._state is None:
            raise ResetNeeded("Call reset first.")
        return self._state

    def set_state(self, state: CloneState) -> Frames:
        """Begin new episodes at a state → its frames."""
        self._state = checked(state, self.num_envs)
        self._steps[:], self._ended[:] = 0, False
        self._frames = self.clone.decode(state)
        return self._frames.copy()

    def _fresh(self, count: int, options: dict[str, Any]) -> CloneState:
        return start_state(self.clone, count, options, self.np_random.integers(SEEDS).item())

    def _restart(self, mask: Flags, options: dict[str, Any]) -> None:
        state = self.get_state()
        if mask.any():
            self._state = state.replacing(mask, self._fresh(int(mask.sum()), options))
            self._steps[mask], self._ended[mask] = 0, False

    def _info(self) -> dict[str, Any]:
        return {"latent": self.get_state().latent, "_latent": np.ones(self.num_envs, bool)}
