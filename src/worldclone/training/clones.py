"""One method's clone, graded; and `auto`, which keeps the better of two."""

from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from worldclone import progress
from worldclone.clone import Clone, CloneInfo
from worldclone.models.autoencoder import Autoencoder
from worldclone.models.parts import Dynamics
from worldclone.scoring.grade import FAITHFUL, TOO_LITTLE, UNUSABLE, Grader, rank
from worldclone.scoring.summary import figure
from worldclone.survey.errors import NoSurvey
from worldclone.training.engine.checkpoints import CheckpointManager
from worldclone.training.engine.loop import Diverged
from worldclone.training.job import AUTO, Job
from worldclone.training.metadata import describe, pick_starts
from worldclone.training.methods import DYNAMICS, METHODS, encoded
from worldclone.training.representation import Representation

BEYOND_GRWM = 0.4
"""A share of the mean frame's error. GRWM has stayed above it in every world (docs/results.md)."""


class DynamicsDiverged(Diverged):
    """`clone` has the finished codec and the last good dynamics."""

    def __init__(self, error: Diverged, clone: Clone) -> None:
        self.args, self.model, self.clone = error.args, error.model, clone


class Trainer:
    def __init__(self, job: Job, checkpoints: CheckpointManager) -> None:
        self._job, self._checkpoints, self._device = job, checkpoints, checkpoints.ranks.device

    def run(self) -> Clone:
        job = self._job
        clone = self._auto() if job.method == AUTO else self._train(job.method, job.dynamics)
        if figures := clone.info.notes.get("held_out"):
            numbers = {name: x for name, x in figures.items() if isinstance(x, int | float)}
            self._checkpoints.log(stage="clone", step=0, **numbers)
        return clone

    def _auto(self) -> Clone:
        """The survey where it leaves no doubt. Else also GRWM, and held-out rollouts decide."""
        asked = self._job.dynamics
        latent = None if asked == "motion" else asked
        try:
            survey = self._train("survey", asked)
        except (NoSurvey, Diverged) as error:
            progress.say(reason := f"Chose grwm, since the survey does not hold: {error}.")
            return self._train("grwm", latent, reason=reason)
        if _beyond_doubt(survey.info.notes):
            return _chosen(survey, f"Chose survey: on held-out walks it is {_outcome(survey)}.")
        doubt = f"The survey is {_outcome(survey)}. Training grwm, to keep the better one."
        progress.say(doubt)
        try:
            grwm = self._train("grwm", latent, reason=doubt)
        except Diverged as error:
            return _chosen(survey, f"Chose survey, since grwm failed: {error}.")
        kept, other = sorted((grwm, survey), key=lambda clone: rank(clone.info.notes))
        return _chosen(
            kept,
            f"Chose {kept.info.method}: on held-out walks it is {_outcome(kept)}, "
            f"and {other.info.method} is {_outcome(other)}.",
        )

    def _train(self, method: str, dynamics: str | None, **notes: Any) -> Clone:
        job, device = self._job, self._device
        torch.manual_seed(job.seed)
        if job.earlier is None:
            found = METHODS[method](job.dataset, job.settings, device)
        else:
            found = encoded(cast(Autoencoder, job.earlier.codec).to(device), job.dataset, device)
        grader = self._grader  # first, since the episodes that it reads belong in the description
        info = describe(job, method, dynamics or found.dynamics, found.notes | notes)
        clone = self._add_dynamics(found, info)
        if grader:
            # One process grades, so that all make the same choice.
            _note(clone, **self._checkpoints.ranks.on_main(lambda: grader.grade(clone)))
            if info.held_out != job.dataset.held_out_from():
                clone.info.notes["held_out"]["seen_by_autoencoder"] = True
        elif job.holdout != 0:
            _note(clone, grade=UNUSABLE, limit=TOO_LITTLE)
        return clone

    def _add_dynamics(self, found: Representation, info: CloneInfo) -> Clone:
        job, grader, checkpoints = self._job, self._grader, self._checkpoints

        def clone_of(dynamics: nn.Module) -> Clone:
            starts = pick_starts(found.trajectories)
            return Clone(found.codec, cast(Dynamics, dynamics), info, starts, self._device)

        unchecked = checkpoints.held_out
        if grader:  # on a copy, since a clone freezes its parts
            checkpoints.held_out = lambda model: grader.quick(clone_of(deepcopy(model)))
        # Seeded anew, so that the dynamics are the same whether or not the autoencoder is reused.
        torch.manual_seed(job.seed)
        try:
            train = DYNAMICS[info.dynamics]
            return clone_of(train(found, job.dataset.action_space, job.settings, self._device))
        except Diverged as error:
            raise DynamicsDiverged(error, clone_of(error.model)) from error
        finally:
            checkpoints.held_out = unchecked

    @cached_property
    def _grader(self) -> Grader | None:
        dataset = self._job.dataset
        walks, numbers = dataset.held_out(), np.array(dataset.action_numbers)
        if len(numbers):
            walks = [replace(walk, actions=numbers[walk.actions]) for walk in walks]
        return Grader(walks) if walks else None


def _beyond_doubt(notes: dict[str, Any]) -> bool:
    if notes["grade"] in (FAITHFUL, UNUSABLE):
        return notes["grade"] == FAITHFUL
    figures = notes["held_out"]
    ahead = figures["rollout_mse"] < BEYOND_GRWM * figures["mean_frame_mse"]
    return ahead and notes["survey"]["holds"]


def _outcome(clone: Clone) -> str:
    notes = clone.info.notes
    if "held_out" not in notes:
        return "unchecked"
    return f"{notes['grade']} (rollout MSE {figure(notes['held_out']['rollout_mse'])})"


def _chosen(clone: Clone, reason: str) -> Clone:
    progress.say(reason)
    _note(clone, reason=reason)
    return clone


def _note(clone: Clone, **notes: Any) -> None:
    clone.info = clone.info.model_copy(update={"notes": clone.info.notes | notes})
