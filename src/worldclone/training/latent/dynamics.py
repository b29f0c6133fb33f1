"""Training latent dynamics on trajectories that were encoded once."""

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from worldclone.models.actions import ActionSpace
from worldclone.models.backbone import BackboneShape, LatentDynamics
from worldclone.models.diffusion import DiffusionDynamics, DiffusionSettings, DiffusionSpec
from worldclone.models.direct import DirectDynamics, DirectSpec
from worldclone.models.parts import Config
from worldclone.training.data.sampler import Clips, Trajectory
from worldclone.training.engine.acceleration import Launch, launched
from worldclone.training.engine.distributed import distributed_context
from worldclone.training.engine.loop import Schedule, fit


class Budget(Config):
    clips: PositiveInt
    clip_length: int = Field(ge=2)
    schedule: Schedule
    launch: Launch = "eager"


class DiffusionTraining(Budget, DiffusionSettings):
    """For `df`, `sd` and `vd`."""


class DirectTraining(Budget):
    unroll: PositiveInt


def train_diffusion(
    variant: str,
    trajectories: list[Trajectory],
    actions: ActionSpace,
    shape: BackboneShape,
    settings: DiffusionTraining,
    device: torch.device,
) -> LatentDynamics:
    spec = {
        "shape": shape,
        "latent": trajectories[0][0].shape[1],
        "actions": actions,
        "variant": variant,
        "diffusion": settings.model_dump(include=set(DiffusionSettings.model_fields)),
    }
    model = DiffusionDynamics(DiffusionSpec.model_validate(spec))
    return _train(model, trajectories, settings, device)


def train_direct(
    trajectories: list[Trajectory],
    actions: ActionSpace,
    shape: BackboneShape,
    settings: DirectTraining,
    device: torch.device,
) -> LatentDynamics:
    latent = trajectories[0][0].shape[1]
    spec = DirectSpec(shape=shape, latent=latent, actions=actions, unroll=settings.unroll)
    return _train(DirectDynamics(spec), trajectories, settings, device)


def _train(
    model: LatentDynamics, trajectories: list[Trajectory], budget: Budget, device: torch.device
) -> LatentDynamics:
    walks = [(np.asarray(latents, np.float32), actions) for latents, actions in trajectories]
    model.calibrate(
        torch.from_numpy(np.concatenate([latents for latents, _ in walks])),
        torch.from_numpy(np.concatenate([np.diff(latents, axis=0) for latents, _ in walks])),
    )
    clips = Clips(walks.__getitem__, [len(latents) for latents, _ in walks], device)
    run = launched(model.loss, model.to(device), budget.schedule, budget.launch)
    ranks = distributed_context()

    def loss_at(step: int) -> Tensor:
        batch = clips.draw(ranks.share(budget.clips), budget.clip_length)
        return ranks.weigh(run(*batch), batch.valid[:, 1:])

    fit("dynamics", model, loss_at, budget.schedule, clips=clips)
    return model
