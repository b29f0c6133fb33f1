"""Fitting the dynamics of a walker with momentum to its poses, over several steps at a time."""

from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.momentum import HISTORY, MomentumDynamics
from worldclone.models.parts import Config
from worldclone.survey.walks import Walks
from worldclone.training.loop import Schedule, fit

LEVER = 4.0
"""An error of a radian counts as this many steps."""
SMALL_ERROR = 0.05
"""In steps. Larger errors count ever less: a walker that caught on a corner is far off for good."""


class ContactTraining(Config):
    clips: PositiveInt
    unroll: PositiveInt
    """The steps of a clip. The first third of training takes two."""
    schedule: Schedule


class Stretches:
    """Of the walks' latents (N, 4): HISTORY to start from, and up to `steps` more."""

    def __init__(self, walks: Walks, latents: Floats, steps: int) -> None:
        self.latents, self.actions = torch.from_numpy(latents), torch.from_numpy(walks.actions)
        self.length = length = min(HISTORY + steps, int(np.bincount(walks.leg).max()))
        whole = walks.leg[: len(walks) + 1 - length] == walks.leg[length - 1 :]
        self.firsts = torch.from_numpy(np.flatnonzero(whole))

    def error(self, model: MomentumDynamics, firsts: Tensor, steps: int | None = None) -> Tensor:
        """Of rollouts along the stretches that begin there."""
        length = self.length if steps is None else min(self.length, HISTORY + steps)
        known, frames = min(HISTORY, length - 1), firsts[:, None] + torch.arange(length)
        true, taken = (each[frames].to(model.carry.device) for each in (self.latents, self.actions))
        state, predicted = model.start(true[:, :known], taken[:, 1:known], 0), []
        for action in taken[:, known:].T:
            state = model.step(state, action)
            predicted.append(state["latent"])
        squares = (torch.stack(predicted, 1) - true[:, known:]).square().unflatten(2, (2, 2))
        errors = (squares.sum(3) * squares.new_tensor([1, LEVER**2]) + SMALL_ERROR**2).sqrt()
        return errors.log1p().mean()


def fit_contacts(
    model: MomentumDynamics, stretches: Stretches, settings: ContactTraining, device: torch.device
) -> None:
    """Learn what contacts do, and with it correct the free steps and the walls."""

    def loss_at(step: int) -> Tensor:
        firsts = stretches.firsts[torch.randint(len(stretches.firsts), (settings.clips,))]
        return stretches.error(model, firsts, 2 if 3 * step < settings.schedule.steps else None)

    model.to(device)
    rate = settings.schedule.learning_rate
    groups: list[dict[str, Any]] = [
        {"params": model.contact.parameters()},
        {"params": [model.pushes, model.carry], "lr": rate * 0.01},
        {"params": [model.shift, model.shifts], "lr": rate * 0.1},
    ]
    fit("contacts", model, loss_at, settings.schedule, groups)
    model.cpu()
