"""Any Gymnasium environment with pictures for observations and discrete actions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NoReturn

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from worldclone.data.episode import Episode, Frames
from worldclone.data.errors import InputError, require_whole
from worldclone.data.frames import resize
from worldclone.worlds.observations import find_picture
from worldclone.worlds.settings import MAX_SEED, Settings
from worldclone.worlds.world import Policy, ask

RUN_EXPONENT = 2.0  # of the zeta law of how long `explore` holds an action (Dabney et al., 2021)
LONGEST_RUN = 30  # steps
TRIAL_STEPS = 8  # that are taken twice to see whether the environment repeats itself


class Environment:
    """The world of `gym:ID`. Actions keep the environment's numbers, and there are no poses."""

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
            self.actions = _actions(settings.name, self.env.action_space)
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

    def step(self, action: int) -> Frames:
        """Take one action -> frame (H, W, 3). Sets `ended` if the episode is over."""
        require_whole("action", action, self.actions[0], self.actions[-1])
        self.observation, _, terminated, truncated, _ = self.env.step(action)
        self.ended = bool(terminated or truncated)
        return self._frame()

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
        return Episode(np.array(frames), np.array(actions, np.int64))

    def _choices(
        self, policy: Policy, frames: list[Frames], rng: np.random.Generator
    ) -> Iterator[int]:
        """Actions for ever. `explore` holds each for a while, unless it changes nothing."""
        while callable(policy):
            yield ask(policy, self.observation, rng)
        while True:
            action = self.actions[rng.integers(len(self.actions))]
            for _ in range(min(rng.zipf(RUN_EXPONENT), LONGEST_RUN) if policy == "explore" else 1):
                yield action
                if np.array_equal(frames[-1], frames[-2]):
                    break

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


def _actions(source: str, space: gymnasium.Space[Any]) -> range:
    if not isinstance(space, gymnasium.spaces.Discrete):
        raise InputError(
            source,
            f"its actions are {str(space)[:200]}",
            "Register it with a wrapper that makes them Discrete, such as DiscretizeAction.",
        )
    return range(int(space.start), int(space.start + space.n))
