"""Clones, and perhaps their source, all on the same keys. Results are JSON values."""

from base64 import b64encode
from collections import deque
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import numpy as np

from worldclone.apps.planning.planner import LONGEST_PLAN
from worldclone.apps.planning.search import ARRIVED, Place, map_search
from worldclone.apps.play.keys import bind
from worldclone.apps.play.outline import outline
from worldclone.apps.rollout import MAX_GIF_STEPS
from worldclone.apps.video import write_gif
from worldclone.clone import Clone, CloneState
from worldclone.data.episode import Episode, Frames
from worldclone.data.errors import InputError, require_whole
from worldclone.data.frames import fit_size, resize
from worldclone.data.gathering import world_changes
from worldclone.scoring.summary import grade_line
from worldclone.worlds import World

START_STEPS = 14
GIF_FPS = 12
SOURCE = "source"
KEPT_STEPS = {"trail": 2000, "errors": 240}
WALL = "That is out of reach. Walking to the open ground beside it."
NO_WAY = "No way leads there. Walking as near as possible."
FARTHEST_STEPS = 1e6


class Game:
    """One walk at a time. After the start, no clone sees another frame."""

    def __init__(self, clones: dict[str, Clone], world: World | None = None, seed: int = 0) -> None:
        require_whole("seed", seed, 0)
        _check_alike(clones)
        self.clones, self.world = list(clones.values()), world
        self.names = [SOURCE] * (world is not None) + list(clones)
        self.size = max(clone.info.size for clone in self.clones)
        searches = [map_search(clone) for clone in self.clones]
        self._mapped = next((index for index, search in enumerate(searches) if search), 0)
        self._search = searches[self._mapped]
        self.bindings = bind(self.clones[self._mapped].info)
        self._rng = np.random.default_rng(seed)
        self._film: deque[tuple[int, Frames]] = deque(maxlen=MAX_GIF_STEPS)
        self._past: deque[dict[str, Any]] = deque(maxlen=max(KEPT_STEPS.values()))
        self._route: deque[Any] = deque()
        self.id, self.revision = uuid4().hex, 0
        """By these a page notices another game on its port, and another tab's moves."""
        self.restart()

    def describe(self) -> dict[str, Any]:
        """All that the page needs to lay itself out, and the walk."""
        notes = [clone.info.notes for clone in self.clones]
        grades = [{"grade": each.get("grade", ""), "verdict": grade_line(each)} for each in notes]
        grades = [{"grade": "", "verdict": ""}] * (self.world is not None) + grades
        return {
            "id": self.id,
            "served": True,
            "views": [{"name": n, **grade} for n, grade in zip(self.names, grades, strict=True)],
            "source": self.world is not None,
            "world": str(self.clones[0].info.source.get("name", "")),
            "size": self.size,
            "bindings": [{"name": each.name, "move": each.move} for each in self.bindings],
            "map": self._search and outline(self._search.chart),
            "kept": KEPT_STEPS,
            "walk": self.walk(),
        }

    def walk(self) -> dict[str, Any]:
        """The present moment, and the positions and errors of the steps before it."""
        before = list(self._past)[:-1]
        trail = [each["pose"][:2] for each in before if each["pose"]]
        errors = [each["errors"] for each in before[-KEPT_STEPS["errors"] :]]
        return {"past": {"trail": trail, "errors": errors}, "moment": self._moment}

    def restart(self) -> dict[str, Any]:
        """At a new random place."""
        seed, real = int(self._rng.integers(2**31)), None
        self._states: list[CloneState] = []
        if self.world is not None:
            seen = self.world.episode(self._rng, START_STEPS, "explore")
            real = seen.frames[-1]
        else:
            # The first clone's own frames tell the others where it is.
            first = self.clones[0]
            actions = np.array([each.action for each in self.bindings])
            actions = self._rng.choice(actions, START_STEPS + 1)
            latents, state = first.run(first.spawn(1, seed), actions[None])
            seen, self._states = Episode(first.decode(latents[0]), actions[1:]), [state]
        for clone in self.clones[len(self._states) :]:
            self._states.append(clone.start(seen.frames[None], seen.actions[None], seed))
        for kept in (self._film, self._past, self._route):
            kept.clear()
        return self._show(0, real)

    def step(self, binding: int) -> dict[str, Any]:
        require_whole("binding", binding, 0, len(self.bindings) - 1)
        self._route.clear()
        return self._take(self.bindings[binding].action)

    def route(self, x: float, y: float) -> dict[str, Any]:
        """Plan a way to a point of the map, for `follow`. Any other move cancels it."""
        if self._search is None:
            raise InputError("route", "no clone here has a map", "Play a survey clone.")
        if not all(isinstance(v, int | float) and abs(v) < FARTHEST_STEPS for v in (x, y)):
            raise InputError("route", "the point is not on the map", "Give two numbers.")
        point, start = np.array([x, y]), self._states[self._mapped]
        goal = self._search.open_ground(point)
        actions = self._search(start, Place(goal), LONGEST_PLAN)
        self._route = deque(actions.tolist())
        _, end = self.clones[self._mapped].run(start, actions[None])
        remark = NO_WAY if Place(goal).gaps(end.latent)[0] >= ARRIVED else ""
        return {"goal": goal.tolist(), "remark": remark or WALL * bool((goal != point).any())}

    def follow(self) -> dict[str, Any] | None:
        """The route's next step, if one is left."""
        return self._take(self._route.popleft()) if self._route else None

    def gif(self) -> bytes:
        """The walk since the last restart, or its end if it is long."""
        with TemporaryDirectory() as folder:
            write_gif(path := Path(folder, "walk.gif"), self.names, self._film, GIF_FPS)
            return path.read_bytes()

    def _take(self, action: Any) -> dict[str, Any]:
        real = None if self.world is None else self.world.step(action)
        self._states = [c.step(s, [action]) for c, s in zip(self.clones, self._states, strict=True)]
        return self._show(self._film[-1][0] + 1, real)

    def _show(self, step: int, real: Frames | None) -> dict[str, Any]:
        drawn = [c.decode(s)[0] for c, s in zip(self.clones, self._states, strict=True)]
        shown = np.stack(
            [resize(f, self.size) for f in (drawn if real is None else [real, *drawn])]
        )
        self._film.append((step, shown))
        self.revision += 1
        self._moment = {
            "revision": self.revision,
            "step": step,
            "frames": [b64encode(frame.tobytes()).decode() for frame in shown],
            "errors": [] if real is None else [_error(frame, real) for frame in drawn],
            "pose": self._search and self._states[self._mapped].latent[0].tolist(),
        }
        self._past.append({key: self._moment[key] for key in ("pose", "errors")})
        return self._moment


def _error(frame: Frames, real: Frames) -> float:
    """At the clone's own size, as in the evaluation."""
    return float(np.square((frame.astype(float) - resize(real, frame.shape[:2])) / 127.5).mean())


def _check_alike(clones: dict[str, Clone]) -> None:
    infos = ((name, clone.info) for name, clone in clones.items())
    for (first, model), (name, info) in combinations(infos, 2):
        changes = world_changes(model.source, info.source)
        moves = [each.source.get("moves") for each in (model, info)]
        for what, same in {
            "actions": (info.actions, info.action_shape) == (model.actions, model.action_shape),
            "moves": not all(moves) or moves[0] == moves[1],
            "aspects": fit_size(model.size, max(info.size)) == info.size,
            f"worlds: {changes}": not changes,
        }.items():
            if not same:
                raise InputError(name, f"it and {first} have different {what}", "Play them apart.")
