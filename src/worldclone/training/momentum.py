"""Fitting the dynamics of a walker with momentum to its poses, over several steps at a time."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from worldclone.data.episode import Floats
from worldclone.models.momentum import HISTORY, MomentumDynamics
from worldclone.models.parts import Config
from worldclone.survey.walks import Walks
from worldclone.training.loop import Schedule, fit

SHIFT_CELL = 1.0
"""In steps: the walls move together over about this length."""
LEVER = 4.0
"""An error of a radian counts as this many steps."""
SMALL_ERROR = 0.05
"""In steps. Larger errors count ever less: a walker that caught on a corner is far off for good."""


class ContactTraining(Config):
    clips: PositiveInt
    unroll: PositiveInt
    """The steps of a clip. The first third of training takes two."""
    schedule: Schedule


def fit_contacts(
    model: MomentumDynamics,
    walks: Walks,
    poses: Floats,
    settings: ContactTraining,
    device: torch.device,
) -> None:
    """From `poses` (N, 4), learn what contacts do, and correct the free steps and the walls."""
    length = min(HISTORY + settings.unroll, int(np.bincount(walks.leg).max()))
    if length <= HISTORY:
        return
    latents, actions = (torch.from_numpy(each).to(device) for each in (poses, walks.actions))
    firsts = torch.from_numpy(np.flatnonzero(walks.leg[: 1 - length] == walks.leg[length - 1 :]))

    cells = int(2 * model.spec.reach / SHIFT_CELL) + 2
    walls = nn.ParameterList([torch.zeros(1), torch.zeros(cells * cells)])
    everything = nn.ModuleList([model, walls]).to(device)

    def clearance() -> Tensor:
        shifts = F.interpolate(
            walls[1].view(1, 1, cells, cells), model.spec.cells, mode="bilinear", align_corners=True
        )
        return model.clearance + shifts[0] + walls[0]

    def loss_at(step: int) -> Tensor:
        span = length if 3 * step >= settings.schedule.steps else min(length, HISTORY + 2)
        clips = firsts[torch.randint(len(firsts), (settings.clips, 1))] + torch.arange(span)
        clips = clips.to(device)
        true, taken, field = latents[clips], actions[clips], clearance()
        state, predicted = model.start(true[:, :HISTORY], taken[:, 1:HISTORY], 0), []
        for action in taken[:, HISTORY:].T:
            state = model.step_on(field, state, action)
            predicted.append(state["latent"])
        squares = (torch.stack(predicted, 1) - true[:, HISTORY:]).square().unflatten(2, (2, 2))
        errors = (squares.sum(3) * squares.new_tensor([1, LEVER**2]) + SMALL_ERROR**2).sqrt()
        return errors.log1p().mean()

    rate = settings.schedule.learning_rate
    groups: list[dict[str, Any]] = [
        {"params": model.contact.parameters()},
        {"params": [model.pushes, model.carry], "lr": rate * 0.01},
        {"params": walls.parameters(), "lr": rate * 0.1},
    ]
    fit("contacts", everything, loss_at, settings.schedule, groups)
    with torch.no_grad():
        model.clearance.copy_(clearance())
    model.cpu()
