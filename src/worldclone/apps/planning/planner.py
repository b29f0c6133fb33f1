"""A goal picture, and the way there from wherever some frames were seen."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from worldclone.apps.planning.search import Place, beam_search, choices_of, map_search
from worldclone.clone import Clone, CloneState
from worldclone.data.episode import Actions, Episode, Floats, Frames
from worldclone.data.errors import require_whole
from worldclone.data.frames import resize

MAX_STEPS = 200
LONGEST_PLAN = 2000
CONTEXT_FRAMES = 48
"""The most recent frames, from which the walker is found."""
UNLIKELY = 0.1
"""A place is not worth the walk if its confidence is below this share of the best one's."""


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
        self.places = clone.candidates(*self._recent(goal), seed)
        """Where the goal may be, best first."""
        self.picture = resize(goal.frames[-1], clone.info.size)

    def plan(self, seen: Episode | Frames, max_steps: int = MAX_STEPS, place: int = 0) -> Plan:
        """From the last frame of `seen` to one of the `places`."""
        require_whole("max_steps", max_steps, 1, LONGEST_PLAN)
        require_whole("place", place, 0, len(self.places) - 1)
        frames, taken = self._recent(self._clip(seen))
        start = self.clone.start(frames[None], taken[None], self.seed)
        goal = self.places.latent[place]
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

        With `replan`, plan anew from the real frames after so many steps, and at the end. If the
        real frame there is unlike the goal, go on to the next place that the goal may be.
        """
        require_whole("replan", replan, 0)
        require_whole("max_steps", max_steps, 1, LONGEST_PLAN)
        seen = self._clip(seen)
        limit, sure = len(seen) + max_steps, self.places.confidence
        likely = 1 if sure is None else int((sure >= UNLIKELY * sure[0]).sum())
        mismatches = []
        for place in range(max(1, likely)):
            seen = self._go(step, seen, place, replan, limit)
            mismatches.append(self._mismatch(seen.frames[-1], place))
            if not replan or mismatches[-1] <= 1:
                return seen
        best = int(np.argmin(mismatches))
        return seen if best == place else self._go(step, seen, best, replan, limit)

    def _go(
        self, step: Callable[[Any], Frames], seen: Episode, place: int, replan: int, limit: int
    ) -> Episode:
        """Walk to one place, or until `seen` has `limit` steps."""
        frames, taken = list(seen.frames), list(seen.actions)
        while len(seen) < limit:
            actions = list(self.plan(seen, limit - len(seen), place).actions[: replan or None])
            if actions:
                frames += [step(action) for action in actions]
                taken += actions
                seen = Episode(np.array(frames), np.array(taken))
            if not actions or not replan:
                break
        return seen

    def _mismatch(self, frame: Frames, place: int) -> float:
        """How unlike the goal a real frame is. A plan seldom ends on the very spot, so the unit is
        the most that one action from the place would make the picture differ."""
        choices = choices_of(self.clone)
        beside = self.clone.decode(self.clone.step(self.places[[place] * len(choices)], choices))
        error = self._errors(resize(frame[None], self.clone.info.size))[0]
        return float(error / (self._errors(beside).max() + 1e-9))

    def _clip(self, seen: Episode | Frames) -> Episode:
        if isinstance(seen, Episode):
            return seen
        shape = self.clone.info.action_shape
        return Episode(np.asarray(seen)[None], np.zeros((0, *shape), np.float32 if shape else int))

    def _recent(self, seen: Episode) -> tuple[Frames, Actions]:
        first = max(0, len(seen.frames) - CONTEXT_FRAMES)
        return seen.frames[first:], seen.actions[first:]

    def _errors(self, frames: Frames) -> Floats:
        return np.square((frames.astype(np.float32) - self.picture) / 127.5).mean((1, 2, 3))
