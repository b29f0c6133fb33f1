"""The methods and the dynamics, by name. A new one is a function and a line in a table."""

from collections.abc import Callable
from functools import partial
from typing import cast

import torch

from worldclone.models.actions import ActionSpace
from worldclone.models.autoencoder import Autoencoder
from worldclone.models.parts import Dynamics
from worldclone.survey.codec import PoseCodec
from worldclone.training.data.dataset import TrainingSet
from worldclone.training.latent.autoencoder import encode_dataset, train_grwm, train_vae
from worldclone.training.latent.dynamics import train_diffusion, train_direct
from worldclone.training.pose.dynamics import train_motion
from worldclone.training.pose.pipeline import train_oracle, train_survey
from worldclone.training.representation import Representation
from worldclone.training.settings import Settings

LATENT_DYNAMICS = "direct"


def _vae(dataset: TrainingSet, settings: Settings, device: torch.device) -> Representation:
    return encoded(train_vae(dataset, settings.autoencoder, settings.vae, device), dataset, device)


def _grwm(dataset: TrainingSet, settings: Settings, device: torch.device) -> Representation:
    return encoded(
        train_grwm(dataset, settings.autoencoder, settings.grwm, device), dataset, device
    )


def encoded(codec: Autoencoder, dataset: TrainingSet, device: torch.device) -> Representation:
    return Representation(codec, encode_dataset(codec, dataset, device), LATENT_DYNAMICS)


def _survey(dataset: TrainingSet, settings: Settings, device: torch.device) -> Representation:
    return train_survey(dataset, settings.survey, device)


def _oracle(dataset: TrainingSet, settings: Settings, device: torch.device) -> Representation:
    return train_oracle(dataset, settings.survey, device)


def _diffusion(
    variant: str,
    found: Representation,
    actions: ActionSpace,
    settings: Settings,
    device: torch.device,
) -> Dynamics:
    walks = found.trajectories
    return train_diffusion(variant, walks, actions, settings.backbone, settings.diffusion, device)


def _direct(
    found: Representation, actions: ActionSpace, settings: Settings, device: torch.device
) -> Dynamics:
    return train_direct(found.trajectories, actions, settings.backbone, settings.direct, device)


def _motion(
    found: Representation, actions: ActionSpace, settings: Settings, device: torch.device
) -> Dynamics:
    codec = cast(PoseCodec, found.codec)
    return found.motion or train_motion(codec, found.trajectories, settings.survey.contacts, device)


METHODS: dict[str, Callable[[TrainingSet, Settings, torch.device], Representation]] = {
    "survey": _survey,
    "grwm": _grwm,
    "vae": _vae,
    "oracle": _oracle,
}

# Each is given the method's result and what actions there are.
DYNAMICS: dict[str, Callable[[Representation, ActionSpace, Settings, torch.device], Dynamics]] = {
    "df": partial(_diffusion, "df"),
    "sd": partial(_diffusion, "sd"),
    "vd": partial(_diffusion, "vd"),
    "direct": _direct,
    "motion": _motion,
}
