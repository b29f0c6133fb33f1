"""Fitting the dynamics of an agent with momentum to its poses, over several steps at a time."""

from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from worldclone.data.episode import Actions, Floats
from worldclone.models.commands import LAGS
from worldclone.models.momentum import MomentumDynamics
from worldclone.models.parts import Config
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import ROTATION_WEIGHT, Mask
from worldclone.training.engine.loop import Schedule, fit

GUESSED = 0.25
"""The weight of a frame that shows a near wall alone."""
SMALL_ERROR = 0.05
"""In steps. Larger errors count ever less: an agent that caught on a corner is far off for good."""


class ContactTraining(Config):
    clips: PositiveInt
    unroll: PositiveInt
    """The steps of a clip at the end of training. It begins with two."""
    schedule: Schedule


class Stretches:
    """Of the trajectories' latents (N, 4): LAGS to start from, and up to `steps` more.

    A frame that is not `clear` (N,) counts for less, since its pose may be little more than the
    survey's guess at what walls do.
    """

    def __init__(
        self, odometry: Odometry, latents: Floats, walks: list[Actions], clear: Mask, steps: int
    ) -> None:
        taken = np.zeros((len(latents), *walks[0].shape[1:]), walks[0].dtype)
        taken[odometry.actions >= 0] = np.concatenate(walks)
        self.trust = torch.from_numpy(np.where(clear, 1, GUESSED)).float()
        self.latents, self.actions = torch.from_numpy(latents), torch.from_numpy(taken)
        self.length = length = min(LAGS + steps, int(np.bincount(odometry.segment).max()))
        whole = odometry.segment[: len(odometry) + 1 - length] == odometry.segment[length - 1 :]
        self.firsts = torch.from_numpy(np.flatnonzero(whole))

    def error(self, model: MomentumDynamics, firsts: Tensor, steps: int | None = None) -> Tensor:
        """Of rollouts along the stretches that begin there."""
        length = self.length if steps is None else min(self.length, LAGS + steps)
        known, frames = min(LAGS, length - 1), firsts[:, None] + torch.arange(length)
        true, taken = (each[frames].to(model.carry.device) for each in (self.latents, self.actions))
        state, predicted = model.start(true[:, :known], taken[:, 1:known], 0), []
        for action in taken[:, known:].unbind(1):
            state = model.step(state, action)
            predicted.append(state["latent"])
        squares = (torch.stack(predicted, 1) - true[:, known:]).square().unflatten(2, (2, 2))
        errors = (
            squares.sum(3) * squares.new_tensor([1, ROTATION_WEIGHT**2]) + SMALL_ERROR**2
        ).sqrt()
        trust = self.trust[frames].to(errors.device)
        weights = (trust[:, known:] * trust[:, known - 1 : known].sqrt())[..., None]
        return (errors.log1p() * weights).mean() / weights.mean()


def fit_contacts(
    model: MomentumDynamics, stretches: Stretches, settings: ContactTraining, device: torch.device
) -> None:
    """Learn what contacts do, and with it correct the free steps and the walls."""

    def loss_at(step: int) -> Tensor:
        firsts = stretches.firsts[torch.randint(len(stretches.firsts), (settings.clips,))]
        reached = (step / settings.schedule.steps) ** 2
        return stretches.error(model, firsts, 2 + int((settings.unroll - 1) * reached))

    model.to(device)
    rate = settings.schedule.learning_rate
    groups: list[dict[str, Any]] = [
        {"params": model.contact.parameters()},
        {"params": [model.pushes, model.carry], "lr": rate * 0.01},
        {"params": [model.shift, model.shifts], "lr": rate * 0.1},
    ]
    fit("contacts", model, loss_at, settings.schedule, groups)
    model.cpu()
