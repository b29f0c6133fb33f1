"""Everything that is measured of one clone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from worldclone import progress
from worldclone.clone import Clone
from worldclone.data.episode import Floats
from worldclone.data.protocol import FAITHFUL_SHARE
from worldclone.evaluation import metrics
from worldclone.evaluation.alignment import POSE_METHODS, Similarity, align, as_points, step_length
from worldclone.evaluation.heldout import HeldOut, Window
from worldclone.evaluation.probe import Sample, encode_sample, probe_mse
from worldclone.evaluation.rollouts import Rollout, roll_out


@dataclass(frozen=True, eq=False)
class Exam:
    """The questions, which are the same for every clone."""

    held: HeldOut
    context: int
    seed: int
    windows: list[Window]
    long_windows: list[Window]
    sample: Sample | None

    @property
    def threshold(self) -> float:
        """The running error above which a rollout is no longer faithful."""
        return FAITHFUL_SHARE * self.held.variance

    @cached_property
    def step_length(self) -> float | None:
        """In the unit of the true poses."""
        held = self.held
        if not held.recording.has_poses:
            return None
        actions = [held.actions[episode] for episode in held.overview]
        return step_length([held.poses(episode) for episode in held.overview], actions)

    def summarise(self, errors: Floats) -> dict[str, Any]:
        return metrics.summarise(errors, np.array([window.episode for window in self.windows]))


@dataclass(frozen=True, eq=False)
class Measured:
    """A clone's figures, and what the report needs to draw them."""

    name: str
    clone: Clone
    results: dict[str, Any]
    rollouts: list[Rollout]
    latents: Floats | None
    alignment: Similarity | None


def measure(name: str, clone: Clone, exam: Exam) -> Measured:
    info, held = clone.info, exam.held
    rollouts = _roll_out(f"{name}: rollouts", clone, exam, exam.windows, np.inf)
    results: dict[str, Any] = {
        "name": name,
        **info.model_dump(mode="json", include={"method", "dynamics", "preset", "size", "notes"}),
        "rollout_mse": exam.summarise(np.array([rollout.errors for rollout in rollouts])),
        "faithful_horizon": _faithful_horizon(name, clone, exam),
        "confidence": _confidence(rollouts),
        "probe_mse": None,
        "position_error": None,
    }
    latents = alignment = None
    if exam.sample:
        latents = encode_sample(name, clone, held, exam.sample)
        results["probe_mse"] = probe_mse(latents, exam.sample, exam.seed)
        if info.method in POSE_METHODS and exam.step_length:
            found, true = as_points(latents), as_points(exam.sample.poses)
            alignment = align(found, true, exam.seed)
            steps = abs(alignment(found) - true) / exam.step_length
            results["position_error"] = {
                "median": float(np.median(steps)),
                "beyond_one_step": float((steps > 1).mean()),
            }
    return Measured(name, clone, results, rollouts, latents, alignment)


def _roll_out(
    task: str, clone: Clone, exam: Exam, windows: list[Window], stop_above: float
) -> list[Rollout]:
    with progress.task(task, sum(window.steps for window in windows)) as advance:
        return roll_out(clone, exam.held, windows, exam.context, exam.seed, advance, stop_above)


def _faithful_horizon(name: str, clone: Clone, exam: Exam) -> dict[str, Any] | None:
    if not exam.long_windows:
        return None
    rollouts = _roll_out(f"{name}: long rollouts", clone, exam, exam.long_windows, exam.threshold)
    steps = [metrics.faithful_steps(np.array(r.errors), exam.threshold) for r in rollouts]
    return metrics.faithful_horizon(steps, [window.steps for window in exam.long_windows])


def _confidence(rollouts: list[Rollout]) -> dict[str, Any] | None:
    if rollouts[0].confidence is None:
        return None
    values = np.nan_to_num(np.array([rollout.confidence for rollout in rollouts], float))
    return {
        "mean": float(values.mean()),
        "lowest": float(values.min()),
        "per_window": values.tolist(),
    }
