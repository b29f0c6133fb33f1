"""Judging the planner by walking its plans in the source."""

from contextlib import closing
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from worldclone import progress
from worldclone.apps.planning.aliases import REACHED, aliases, best_chance
from worldclone.apps.planning.planner import CONTEXT_FRAMES, MAX_STEPS, Planner
from worldclone.apps.real import as_clone, source_world
from worldclone.clone import Clone
from worldclone.data.episode import Frames
from worldclone.data.errors import InputError, require_whole
from worldclone.data.files import PathLike
from worldclone.worlds import PlanarWorld

START_STEPS = 14


class Outcome(NamedTuple):
    distance: float
    """From the goal, in cells."""
    alias_distance: float
    """From the nearest place that shows the goal's frames."""
    best_chance: float
    steps: int
    seconds: float
    """Spent outside the world."""


def navigate(
    clone: Clone | PathLike,
    *,
    trials: int = 100,
    replan: int = 0,
    goal_frames: int = 1,
    max_steps: int = MAX_STEPS,
    seed: int = 0,
    trust: bool = False,
) -> dict[str, Any]:
    """Go from random places to random goal pictures in the clone's source.

    The planner sees frames alone. True poses only say whether it ended within half a cell.
    With more `goal_frames`, a goal is given by the end of a walk that leads there.
    """
    require_whole("goal_frames", goal_frames, 1, CONTEXT_FRAMES)
    require_whole("trials", trials, 1)
    require_whole("seed", seed, 0)
    clone = as_clone(clone)
    with closing(source_world(clone, trust)) as world:
        if not isinstance(world, PlanarWorld):
            raise InputError(clone, "its world has no poses to judge by", "Use `worldclone plan`.")
        outcomes = [
            _trial(
                clone, world, np.random.default_rng([seed, trial]), goal_frames, replan, max_steps
            )
            for trial in progress.track(range(trials), "navigating")
        ]
        distances, alias_distances, chances, steps, seconds = np.array(outcomes).T
        return {
            "trials": trials,
            "replan": replan,
            "goal_frames": goal_frames,
            "reached": float((distances < REACHED).mean()),
            "reached_same_view": float((alias_distances < REACHED).mean()),
            "ambiguous": float((chances < 1).mean()),
            "best_possible": float(chances.mean()),
            "median_distance_cells": float(np.median(distances)),
            "median_steps": float(np.median(steps)),
            "median_planning_seconds": float(np.median(seconds)),
            "distances_cells": distances.round(3).tolist(),
        }


def _trial(
    clone: Clone,
    world: PlanarWorld,
    rng: np.random.Generator,
    goal_frames: int,
    replan: int,
    max_steps: int,
) -> Outcome:
    goal = world.episode(rng, goal_frames - 1, "explore")
    seen = world.episode(rng, START_STEPS, "explore")
    started = perf_counter()

    def step(action: int) -> Frames:
        nonlocal started
        before = perf_counter()
        frame = world.step(action)
        started += perf_counter() - before
        return frame

    walked = Planner(clone, goal).walk(step, seen, replan, max_steps)
    seconds, end = perf_counter() - started, complex(*world.pose[:2])
    places = (aliases(world, goal) - end) / world.floor.cell
    distances, steps = np.abs(places), len(walked) - len(seen)
    return Outcome(distances[0], distances.min(), best_chance(places), steps, seconds)
