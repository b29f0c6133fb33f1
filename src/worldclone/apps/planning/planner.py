"""A goal picture, and the way there from wherever some frames were seen."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from worldclone.apps.planning.search import Place, beam_search, map_search
from worldclone.clone import Clone, CloneState
from worldclone.data.episode import Actions, Episode, Floats, Frames
from worldclone.data.errors import require_whole
from worldclone.data.frames import resize

MAX_STEPS = 200
LONGEST_PLAN = 2000
CONTEXT_FRAMES = 48
"""The most recent frames, from which the walker is found."""


class Plan(NamedTuple):
    actions: Actions
    """In the data's own numbers."""
    start: CloneState
    error: float
    """The MSE between the goal and the picture that the clone expects at the end."""


class Planner:
    """Plans towards the last frame of `goal`. Earlier frames help to tell look-alikes apart."""

    def __init__(self, clone: Clone, goal: Episode | Frames, seed: int = 0) -> None:
        self.clone, self.seed, self._search = clone, seed, map_search(clone)
        goal = self._clip(goal)
        self.goal = self._locate(goal)
        self.picture = resize(goal.frames[-1], clone.info.size)

    def plan(self, seen: Episode | Frames, max_steps: int = MAX_STEPS) -> Plan:
        """From the last frame of `seen`."""
        require_whole("max_steps", max_steps, 1, LONGEST_PLAN)
        start = self._locate(self._clip(seen))
        goal = self.goal.latent[0]
        if self._search:
            actions = self._search(start, Place(goal[:2], goal[2:]), max_steps)
        else:
            actions = beam_search(self.clone, start, goal, self._errors, max_steps)
        _, end = self.clone.run(start, actions[None])
        return Plan(actions, start, float(self._errors(self.clone.decode(end))[0]))

    def walk(
        self,
        step: Callable[[Any], Frames],
        seen: Episode | Frames,
        replan: int = 0,
        max_steps: int = MAX_STEPS,
    ) -> Episode:
        """Carry a plan out by `step(action) → frame` → `seen` and all that followed it.

        With `replan`, plan anew from the real frames after so many steps, and at the end.
        """
        require_whole("replan", replan, 0)
        seen = self._clip(seen)
        frames, taken = list(seen.frames), list(seen.actions)
        while actions := list(self.plan(seen, max_steps).actions[: replan or None]):
            frames += [step(action) for action in actions]
            taken += actions
            seen, max_steps = Episode(np.array(frames), np.array(taken)), max_steps - len(actions)
            if not replan or not max_steps:
                break
        return seen

    def _clip(self, seen: Episode | Frames) -> Episode:
        if isinstance(seen, Episode):
            return seen
        shape = self.clone.info.action_shape
        return Episode(np.asarray(seen)[None], np.zeros((0, *shape), np.float32 if shape else int))

    def _locate(self, seen: Episode) -> CloneState:
        first = max(0, len(seen.frames) - CONTEXT_FRAMES)
        return self.clone.start(seen.frames[None, first:], seen.actions[None, first:], self.seed)

    def _errors(self, frames: Frames) -> Floats:
        return np.square((frames.astype(np.float32) - self.picture) / 127.5).mean((1, 2, 3))
