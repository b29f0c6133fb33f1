"""Experiments → the stages that they share, in the order in which they should run."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from worldclone.apps.reproduce import latents, long, work
from worldclone.apps.reproduce.budget import Pace
from worldclone.apps.reproduce.experiments import (
    EXPERIMENTS,
    LARGE,
    LATENT_METHODS,
    WORLDS,
    Contender,
    Setup,
)
from worldclone.training.settings import dotted

# Core-seconds that depend little on the preset.
SIMULATED_FRAME_S, BLOCK_FRAME_S = 1.2e-3, 1e-4
STARTING_A_WORLD_S = 6.0
PROBED_FRAME_S = 1e-3
READ_FRAME_S = 1e-4
LOCATED_FRAME_S = 3e-4
POSE_START_S = 0.2
SMALL_BATCH_FRAMES = 10  # what a step of a few walkers costs beyond their own frames

NO_PACE = Pace(autoencoder_step=1, dynamics_step=1, pose_method=1, rollout_frame=1)
"""Fills the arithmetic where a budget has no pace, and no time is shown."""


@dataclass(frozen=True, eq=False)
class Stage:
    name: str
    work: Callable[..., dict[str, Any]]
    """Is given an empty folder to fill, then the folders of `needs`. Returns the figures."""
    own_settings: Mapping[str, Any]
    seconds: float
    needs: tuple["Stage", ...] = ()
    resumes: bool = False
    """Whether `work` may be given the folder as a stopped run left it, and checks it itself."""

    @property
    def settings(self) -> dict[str, Any]:
        """Everything that shapes the outcome, earlier stages included, under dotted keys."""
        earlier = {key: value for need in self.needs for key, value in need.settings.items()}
        return earlier | dotted(self.own_settings)


def plan(setup: Setup, experiments: Iterable[str]) -> list[Stage]:
    """Each stage once and after all that it needs, with the main results first."""
    names, planner = list(experiments), _Planner(setup)
    wanted = [
        (contender, seed, measure)
        for name in names
        for contender in map(setup.plain, EXPERIMENTS[name].contenders)
        for seed in setup.seeds(contender)
        for measure in EXPERIMENTS[name].measures
    ]
    ranked = [(_rank(*item), planner.measurement(*item)) for item in wanted]
    if "worlds" in names:
        ranked += [((0, 2), planner.views(world)) for world in WORLDS]
    ordered: dict[str, Stage] = {}

    def add(stage: Stage) -> None:
        for need in stage.needs:
            add(need)
        ordered.setdefault(stage.name, stage)

    for _, stage in sorted(ranked, key=lambda pair: pair[0]):
        add(stage)
    return list(ordered.values())


def _rank(contender: Contender, seed: int, measure: str) -> tuple[int, int]:
    """Every method in every world, then long rollouts, seeds, other dynamics and ablations."""
    if contender.variant:
        return 4, seed
    if contender.dynamics != ("df" if contender.method in LATENT_METHODS else "motion"):
        return 3, contender.world != LARGE
    return 2 if seed else int(measure == "long"), contender.world != LARGE


class _Planner:
    def __init__(self, setup: Setup) -> None:
        self.setup, self.budget = setup, setup.budget
        self.pace = setup.budget.pace or NO_PACE

    def recording(self, world: str, held_out: bool = False) -> Stage:
        prefix = "held_out_" * held_out
        amounts = self._budget(f"{prefix}episodes", f"{prefix}steps")
        episodes, steps = amounts.values()
        job = partial(work.record_world, self._world(world), episodes, steps, int(held_out))
        return Stage(
            f"{world}/{'held-out' if held_out else 'data'}",
            job,
            {"preset": self.setup.preset, **self._world(world), **amounts},
            self._drawing_seconds(world, episodes * steps),
            resumes=True,
        )

    def views(self, world: str) -> Stage:
        needs = (self.recording(world),)
        return Stage(f"{world}/views", work.draw_world, {}, self._drawing_seconds(world, 0), needs)

    def truth(self, world: str) -> Stage:
        options = self._budget("long_walks", "long_steps", "context")
        frames = self.budget.long_walks * self.budget.long_steps
        seconds = self._drawing_seconds(world, frames) + frames * LOCATED_FRAME_S
        job = partial(long.walk_truly, **options)
        return Stage(f"{world}/long-walks", job, options, seconds, (self.recording(world),))

    def clone(self, contender: Contender, seed: int) -> Stage:
        settings, method = self.setup.training(contender), contender.method
        needs = [self.recording(contender.world)]
        seconds = self.budget.episodes * self.budget.steps * READ_FRAME_S
        tables = ["autoencoder", method] if method in LATENT_METHODS else ["survey"]
        if method not in LATENT_METHODS:
            seconds += self.pace.pose_method
        elif contender.dynamics == "df":
            seconds += settings["autoencoder"]["schedule"]["steps"] * self.pace.autoencoder_step
        else:
            needs.append(self.clone(contender._replace(dynamics="df"), seed))
        if contender.dynamics != "motion":
            tables += ["backbone", "diffusion"]
            seconds += settings["diffusion"]["schedule"]["steps"] * self.pace.dynamics_step
        job = partial(
            work.train_clone,
            method=method,
            dynamics=contender.dynamics,
            preset=self.setup.preset,
            size=self.budget.size,
            seed=seed,
            config=settings,
            # Only the pose methods make choices by held-out walks of their own.
            holdout=0 if method in LATENT_METHODS else None,
            device="cpu" if contender.dynamics == "motion" else None,
        )
        name = self.setup.stage_name(contender, seed, "clone")
        used = {table: settings[table] for table in tables}
        return Stage(name, job, used, seconds, (*needs,), resumes=True)

    def measurement(self, contender: Contender, seed: int, measure: str) -> Stage:
        budget, frame_s = self.budget, self.pace.rollout_frame
        questions = self.recording(contender.world, held_out=True)
        job: Callable[..., dict[str, Any]]
        if measure == "rollouts":
            job, options = work.score_rollouts, self._budget("context", "horizon", "windows")
            window_s = budget.horizon * frame_s
            if contender.method not in LATENT_METHODS:
                options["windows"], window_s = budget.pose_windows, window_s + POSE_START_S
            seconds = options["windows"] * window_s
        elif measure == "latents":
            job, options = latents.study, self._budget("probe_frames")
            seconds = budget.probe_frames * PROBED_FRAME_S
        else:
            job, options, questions = long.walk_clone, {}, self.truth(contender.world)
            seconds = budget.long_steps * (budget.long_walks + SMALL_BATCH_FRAMES) * frame_s
            seconds += budget.long_steps * budget.long_walks * LOCATED_FRAME_S
        name = self.setup.stage_name(contender, seed, measure)
        needs: tuple[Stage, ...] = self.clone(contender, seed), questions
        if measure == "latents":
            needs += (self.recording(contender.world),)
        return Stage(name, partial(job, **options), options, seconds, needs)

    def _budget(self, *keys: str) -> dict[str, Any]:
        return {key: getattr(self.budget, key) for key in keys}

    def _world(self, world: str) -> dict[str, Any]:
        return {"world": self.setup.world(world), **self._budget("size", "map_seed")}

    def _drawing_seconds(self, world: str, frames: int) -> float:
        simulated = self.setup.world(world).startswith(("memory-maze", "miniworld", "doom"))
        return STARTING_A_WORLD_S + frames * (SIMULATED_FRAME_S if simulated else BLOCK_FRAME_S)
