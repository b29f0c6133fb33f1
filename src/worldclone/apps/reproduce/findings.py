"""The figures of the stages that are finished."""

from collections.abc import Callable
from functools import cache
from math import inf
from typing import Any, NamedTuple

import numpy as np

from worldclone.apps.reproduce.experiments import LATENT_METHODS, REPEATED, Contender, Setup
from worldclone.apps.reproduce.store import read_record
from worldclone.apps.reproduce.verdicts import Sample, Spread, seed_spread

Result = dict[str, Any]


class Figure(NamedTuple):
    title: str
    measure: str
    read: Callable[[Result], Any]
    """One number, or one for each window or walk. None if the budget does not reach it."""
    worst: float = inf
    """What a method that failed in training is given."""


def _rise(result: Result) -> float:
    quarters = np.array_split(result["per_step"], 4)
    return float(quarters[-1].mean() - quarters[0].mean())


FIGURES = {
    "rollout": Figure("rollout MSE", "rollouts", lambda result: result["per_window"]),
    "rise": Figure("rise of the MSE", "rollouts", _rise),
    "probe": Figure("probe MSE", "latents", lambda result: result["probe_mse"]),
    "coherence": Figure("coherence", "latents", lambda result: result["coherence"], 0),
    "reconstruction": Figure("reconstruction MSE", "latents", lambda r: r["reconstruction"]),
    "slowness": Figure("slowness", "latents", lambda result: result["slowness"]),
    "crowding": Figure("exp(uniformity)", "latents", lambda result: np.exp(result["uniformity"])),
    "step-100": Figure("MSE at step 100", "long", lambda result: result["error_at"].get("100")),
    "step-400": Figure("MSE at step 400", "long", lambda result: result["error_at"].get("400")),
    "places": Figure("places visited", "long", lambda result: np.mean(result["places"], 1), 0),
    "jumps": Figure("jumps in 1,000 steps", "long", lambda result: result["jumps"]),
}


class Findings:
    """Each stage is read once, so a report agrees with itself while a run goes on beside it."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.record = cache(lambda stage_name: read_record(setup, stage_name))

    def result(self, stage_name: str) -> Result | None:
        record = self.record(stage_name)
        return record and record["result"]

    def runs(self, contender: Contender, measure: str) -> dict[int, Result]:
        """Seed → result, for the seeds that are finished."""
        seeds = self.setup.seeds(contender)
        found = {s: self.result(self.setup.stage_name(contender, s, measure)) for s in seeds}
        return {seed: result for seed, result in found.items() if result}

    def sample(self, contender: Contender, figure: Figure) -> Sample | None:
        """Besides the clones' methods, there are `mean-frame` and `truth`."""
        if contender.method in ("mean-frame", "truth"):
            reference = self.reference(contender.world, contender.method)
            values = figure.read(reference) if reference else None
            return None if values is None else Sample(np.reshape(values, (1, -1)), trained=False)
        results = list(self.runs(contender, figure.measure).values())
        if any("failure" in result for result in results):
            return Sample(np.array([[figure.worst]]), failed=True)
        each = [figure.read(result) for result in results]
        if not each or any(values is None for values in each):
            return None
        episodes = results[0].get("episodes") if np.ndim(each) > 1 else None
        return Sample(np.array(each, float).reshape(len(each), -1), episodes)

    def reference(self, world: str, name: str) -> Result | None:
        """The true walks' long figures, or the mean frame's errors on latent clones' windows."""
        if name == "truth":
            return self.result(f"{world}/long-walks")
        for path in sorted(self.setup.path(world).glob("*/rollouts")):
            result = self.result(f"{world}/{path.parent.name}/rollouts")
            if result and "baselines" in result and path.parent.name.startswith(LATENT_METHODS):
                return result["baselines"][name]
        return None

    def spread(self, figure: Figure) -> Spread | None:
        samples = (self.sample(contender, figure) for contender in REPEATED)
        return seed_spread([s.values.mean(1) for s in samples if s and not s.failed])
