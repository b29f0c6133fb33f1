"""Everything that is measured of one clone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from worldclone import progress
from worldclone.clone import Clone
from worldclone.data.episode import Floats
from worldclone.data.gathering import Span
from worldclone.evaluation.probe import Sample, encode_sample, probe_mse
from worldclone.scoring import metrics
from worldclone.scoring.heldout import HeldOut, Window
from worldclone.scoring.limits import POSE_METHODS
from worldclone.scoring.pictures import psnr
from worldclone.scoring.rollouts import Rollout, faithful_horizon, roll_out, starts
from worldclone.simulation.alignment import Similarity, align, as_points, step_length


@dataclass(frozen=True, eq=False)
class Exam:
    """The questions, which are the same for every clone."""

    held: HeldOut
    spans: list[Span]
    """Where each held-out episode lies in the user's data."""
    context: int
    seed: int
    windows: list[Window]
    long_windows: list[Window]
    sample: Sample | None

    def place(self, window: Window) -> list[int]:
        """Its episode and first frame, as the user's data counts them."""
        episode, first, _ = self.spans[window.episode]
        return [episode, first + window.start]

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
    info, held, windows = clone.info, exam.held, exam.windows
    states = starts(clone, held, windows, exam.context, exam.seed)
    with progress.task(f"{name}: rollouts", sum(window.steps for window in windows)) as advance:
        rollouts = roll_out(clone, held, windows, exam.context, states, advance, with_ssim=True)
    errors = np.array([rollout.errors for rollout in rollouts])
    results: dict[str, Any] = {
        "name": name,
        **info.model_dump(mode="json", include={"method", "dynamics", "preset", "size", "notes"}),
        "rollout_mse": exam.summarise(errors),
        **picture_scores(errors, np.array([rollout.ssim for rollout in rollouts])),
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


def picture_scores(errors: Floats, similarities: Floats) -> dict[str, float]:
    """The means over all predicted frames."""
    return {"psnr": float(psnr(errors).mean()), "ssim": float(similarities.mean())}


def _faithful_horizon(name: str, clone: Clone, exam: Exam) -> dict[str, Any] | None:
    if not exam.long_windows:
        return None
    task = f"{name}: long rollouts"
    return faithful_horizon(task, clone, exam.held, exam.long_windows, exam.context, exam.seed)


def _confidence(rollouts: list[Rollout]) -> dict[str, Any] | None:
    if rollouts[0].confidence is None:
        return None
    values = np.nan_to_num(np.array([rollout.confidence for rollout in rollouts], float))
    return {
        "mean": float(values.mean()),
        "lowest": float(values.min()),
        "per_window": values.tolist(),
    }
