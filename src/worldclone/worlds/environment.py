"""Any Gymnasium environment with pictures for observations."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, NoReturn

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, load_env_creator

from worldclone.data.episode import MAX_ACTION_WIDTH, Episode, Frames, as_stored
from worldclone.data.errors import InputError, require_whole
from worldclone.data.frames import resize
from worldclone.worlds.explorer import FORWARD_RUN
from worldclone.worlds.observations import find_picture
from worldclone.worlds.settings import MAX_SEED, Settings
from worldclone.worlds.world import Policy, ask, read_vector

RUN_EXPONENT = 2.0  # of the zeta law of how long `explore` holds an action (Dabney et al., 2021)
LONGEST_RUN = 30  # steps
TRIAL_STEPS = 8  # that are taken twice to see whether the environment repeats itself
RUNS: dict[str, Callable[[np.random.Generator], int]] = {
    "explore": lambda rng: min(rng.zipf(RUN_EXPONENT), LONGEST_RUN),
    "random": lambda rng: 1,
    "wander": lambda rng: rng.geometric(1 / FORWARD_RUN),
}
"""For how many steps each policy holds an action."""


class Environment:
    """The world of `gym:ID`. Discrete actions keep their numbers; others become vectors."""

    def __init__(self, settings: Settings, spec: EnvSpec | str) -> None:
        self.settings = settings
        try:
            self.env = gymnasium.make(spec, disable_env_checker=True)
        except Exception as error:  # a constructor can fail in any way, as for want of a display
            raise InputError(
                settings.name,
                f"Gymnasium cannot make it ({type(error).__name__}: {error})",
                "Check that gymnasium.make works on it. Write gym:MODULE:ID if importing a module "
                "registers it.",
            ) from error
        try:
            self.actions, self.vector_space = _actions(settings.name, self.env.action_space)
            self.picture = find_picture(
                settings.name, self.env.observation_space, settings.image_key
            )
        except InputError:
            self.close()
            raise
        self.action_names = tuple(map(str, self.actions))
        self.observation: Any = None
        self.ended = False

    @staticmethod
    def prepare(settings: Settings) -> dict[str, Any]:
        """Look the name up here, as a worker knows nothing that the user's script registered."""
        spec = gymnasium.registry.get(settings.argument)
        if spec and isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
            creator: Any = load_env_creator(spec.entry_point)
            spec = replace(spec, entry_point=creator)
        return {"spec": spec or settings.argument}

    def reset(self, rng: np.random.Generator) -> Frames:
        """Reset with the map seed, or under `reseed` with a random one -> frame (H, W, 3)."""
        seed = rng.integers(MAX_SEED // 2) if self.settings.reseed else self.settings.map_seed
        self.observation, _ = self.env.reset(seed=int(seed))
        self.ended = False
        return self._frame()

    def step(self, action: Any) -> Frames:
        """Take one action, as it is recorded -> frame (H, W, 3). Sets `ended` if all is over."""
        if self.vector_space is None:
            require_whole("action", action, self.actions[0], self.actions[-1])
        else:
            action = self._converted(spaces.unflatten, read_vector(action, self.vector_space))
        self.observation, _, terminated, truncated, _ = self.env.step(action)
        self.ended = bool(terminated or truncated)
        return self._frame()

    def _recorded(self, action: Any) -> Any:
        """One of the environment's own actions as a number or a flat vector."""
        if self.vector_space is None:
            return action
        return read_vector(self._converted(spaces.flatten, action), self.vector_space)

    def _converted(self, convert: Callable[[Any, Any], Any], action: Any) -> Any:
        try:
            return convert(self.env.action_space, action)
        except (TypeError, ValueError, LookupError) as error:
            fix = f"Give one of {str(self.env.action_space)[:200]}."
            raise InputError("action", f"{str(action)[:80]} is not allowed", fix) from error

    def _frame(self) -> Frames:
        return resize(self.picture.frame(self.observation), self.settings.size)

    def episode(self, rng: np.random.Generator, steps: int, policy: Policy) -> Episode:
        """Reset and follow a policy for `steps` actions, or until the environment ends it."""
        frames, actions = [self.reset(rng)], []
        for action in islice(self._choices(policy, frames, rng), steps):
            frames.append(self.step(action))
            actions.append(action)
            if self.ended:
                break
        return Episode(np.array(frames), as_stored(np.array(actions)))

    def _choices(
        self, policy: Policy, frames: list[Frames], rng: np.random.Generator
    ) -> Iterator[Any]:
        """Actions for ever. `explore` holds each for a while, unless it changes nothing."""
        while callable(policy):
            yield self._recorded(ask(policy, self.observation, rng))
        for action in self._draws(rng):
            for _ in range(RUNS[str(policy)](rng)):
                yield action
                if policy == "explore" and np.array_equal(frames[-1], frames[-2]):
                    break

    def _draws(self, rng: np.random.Generator) -> Iterator[Any]:
        while self.vector_space is None:
            yield self.actions[rng.integers(len(self.actions))]
        self.env.action_space.seed(int(rng.integers(MAX_SEED // 2)))
        while True:
            yield self._recorded(self.env.action_space.sample())

    def describe(self) -> dict[str, Any]:
        """The settings in use, and whether a short trial gave the same frames twice."""
        first, second = (
            self.episode(np.random.default_rng(0), TRIAL_STEPS, "random") for _ in range(2)
        )
        used = ("name", "size", "map_seed", "image_key", "reseed")
        described = self.settings.describe()
        repeats = first.fingerprint() == second.fingerprint()
        return {key: described[key] for key in used} | {"repeats": repeats}

    def overview(self, size: int = 512) -> NoReturn:
        """Refused, since Gymnasium tells nothing of a map."""
        raise InputError(self.settings.name, "its map is unknown", "Use a built-in world.")

    top_down = overview

    def close(self) -> None:
        """Close the environment."""
        self.env.close()


def _actions(source: str, space: spaces.Space[Any]) -> tuple[range, spaces.Box | None]:
    """The actions' numbers, or else the space of their flat vectors."""
    if isinstance(space, spaces.Discrete):
        return range(int(space.start), int(space.start + space.n)), None
    with suppress(NotImplementedError):  # a space of the user's own kind
        flat = spaces.flatten_space(space)
        if isinstance(flat, spaces.Box) and 1 <= flat.shape[0] <= MAX_ACTION_WIDTH:
            return range(0), spaces.Box(flat.low.astype(np.float32), flat.high.astype(np.float32))
    raise InputError(
        source,
        f"its actions are {str(space)[:200]}",
        f"Wrap it so that they are Discrete, or up to {MAX_ACTION_WIDTH} numbers.",
    )
