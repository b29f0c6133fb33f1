"""One walker, in a clone or in a source world, behind the same interface."""

from abc import ABC, abstractmethod
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from worldclone.apps.envs import task
from worldclone.apps.envs.task import DEFAULT_TOLERANCE, RENDER_FPS, Reward, Task
from worldclone.apps.real import as_clone, source_world
from worldclone.clone import Clone, CloneState
from worldclone.data.episode import Frames
from worldclone.data.errors import InputError
from worldclone.data.files import PathLike
from worldclone.data.frames import Size, resize
from worldclone.worlds import PlanarWorld, make_world
from worldclone.worlds.floor import Pose

SEEDS = 2**63


class WalkerEnv(gymnasium.Env[Frames, Any], ABC):
    """Observations are frames. Subclasses say how a walker starts, moves and sees."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": RENDER_FPS}  # noqa: RUF012
    start_options: tuple[str, ...] = ()

    def __init__(
        self, size: Size, actions: gymnasium.Space[Any], goal: Task, render_mode: str | None
    ) -> None:
        task.check_render_mode(render_mode)
        self.observation_space, self.action_space = task.frame_space(size), actions
        self.task, self.render_mode = goal, render_mode
        self._frame: Frames | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Frames, dict[str, Any]]:
        super().reset(seed=seed)
        options = task.read_options(options, ("goal", "state", *self.start_options))
        self.task = self.task.aimed_at(options.get("goal"))
        if "state" in options:
            return self.set_state(options["state"]), self._info()
        self._frame = self._start(options)
        return self._frame.copy(), self._info()

    def step(self, action: Any) -> tuple[Frames, float, bool, bool, dict[str, Any]]:
        self._require_reset()
        self._frame = self._move(action)
        rewards, ended = self.task.judge(self._frame[None])
        return self._frame.copy(), float(rewards[0]), bool(ended[0]), False, self._info()

    def render(self) -> Any:
        return self._require_reset().copy() if self.render_mode else None

    @abstractmethod
    def get_state(self) -> Any:
        """Where the walker is. Later steps do not change it, so it can be restored many times."""

    @abstractmethod
    def set_state(self, state: Any) -> Frames:
        """Go back to a state → its frame."""

    @abstractmethod
    def _start(self, options: dict[str, Any]) -> Frames: ...

    @abstractmethod
    def _move(self, action: Any) -> Frames: ...

    @abstractmethod
    def _info(self) -> dict[str, Any]: ...

    def _require_reset(self) -> Frames:
        if self._frame is None:
            raise gymnasium.error.ResetNeeded("Call reset first.")
        return self._frame


def start_state(clone: Clone, count: int, options: dict[str, Any], seed: int) -> CloneState:
    """From the options' frames (count, C, H, W, 3) and actions, or else at stored places."""
    if "frames" not in options:
        if "actions" in options:
            raise InputError("options", "there are actions but no frames", "Give both.")
        return clone.spawn(count, seed)
    none = np.zeros((count, 0, *clone.info.action_shape), int)
    actions = task.own_actions(clone.info.actions, options.get("actions", none))
    return checked(clone.start(options["frames"], actions, seed), count)


def checked(state: object, count: int) -> CloneState:
    if not isinstance(state, CloneState) or len(state) != count:
        raise InputError("state", f"it is no clone's state of {count} walkers", "Use get_state.")
    return state


class CloneEnv(WalkerEnv):
    """`worldclone:Clone-v0`."""

    start_options = ("frames", "actions")

    def __init__(
        self,
        path: Clone | PathLike,
        goal: ArrayLike | None = None,
        reward: Reward | None = None,
        tolerance: float = DEFAULT_TOLERANCE,
        render_mode: str | None = None,
    ) -> None:
        self.clone = as_clone(path)
        info = self.clone.info
        aim = Task.of(goal, reward, tolerance)
        super().__init__(info.size, task.action_space(info), aim, render_mode)

    def get_state(self) -> CloneState:
        self._require_reset()
        return self._state

    def set_state(self, state: CloneState) -> Frames:
        self._state = checked(state, 1)
        self._frame = self.clone.decode(state)[0]
        return self._frame.copy()

    def _start(self, options: dict[str, Any]) -> Frames:
        given = {k: np.asarray(options[k])[None] for k in self.start_options if k in options}
        if "frames" in given and given["frames"].ndim == 4:  # a single frame
            given["frames"] = given["frames"][None]
        return self.set_state(
            start_state(self.clone, 1, given, self.np_random.integers(SEEDS).item())
        )

    def _move(self, action: Any) -> Frames:
        actions = task.own_actions(self.clone.info.actions, action)[None]
        self._state = self.clone.step(self._state, actions)
        return self.clone.decode(self._state)[0]

    def _info(self) -> dict[str, Any]:
        return {"latent": self._state.latent[0]}


class WorldEnv(WalkerEnv):
    """`worldclone:World-v0`: the world of the clone at `path`, or a `world` as in `record`."""

    def __init__(
        self,
        path: Clone | PathLike | None = None,
        goal: ArrayLike | None = None,
        reward: Reward | None = None,
        tolerance: float = DEFAULT_TOLERANCE,
        render_mode: str | None = None,
        *,
        world: PathLike | None = None,
        trust: bool = False,
        **options: Any,
    ) -> None:
        aim = Task.of(goal, reward, tolerance)
        if path is not None and world is None and not options:
            clone = as_clone(path)
            self.world = source_world(clone, trust)
            self._size, self._numbers = clone.info.size, clone.info.actions
        elif world is not None and path is None:
            self.world = make_world(world, **options)
            self._size = tuple(self.world.describe()["size"])
            self._numbers = list(
                getattr(self.world, "actions", range(len(self.world.action_names)))
            )
        else:
            raise InputError(
                "World-v0", "it is unclear which world is meant", "Give path, or world and options."
            )
        actions: gymnasium.Space[Any] | None = self.world.vector_space
        if actions is None:
            actions = gymnasium.spaces.Discrete(len(self._numbers))
        super().__init__(self._size, actions, aim, render_mode)
        self._closed = False

    def get_state(self) -> Pose:
        self._require_reset()
        return self._planar().pose

    def set_state(self, state: Pose) -> Frames:
        self._planar().place(Pose(*state))
        self._frame = resize(self._planar().observe(), self._size)
        return self._frame.copy()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.world.close()

    def _start(self, options: dict[str, Any]) -> Frames:
        return resize(self.world.reset(self.np_random), self._size)

    def _move(self, action: Any) -> Frames:
        return resize(self.world.step(task.own_actions(self._numbers, action).tolist()), self._size)

    def _info(self) -> dict[str, Any]:
        return {"pose": np.array(self.world.pose)} if isinstance(self.world, PlanarWorld) else {}

    def _planar(self) -> PlanarWorld:
        world = self.world
        if not isinstance(world, PlanarWorld) or world.settings.physics or any(world.looks):
            raise InputError(
                "state", "this world's state is more than a pose", "Search in its clone instead."
            )
        return world
