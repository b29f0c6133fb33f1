"""The methods and the dynamics, by name. A new one is a function and a line in a table."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import cast

import torch

from worldclone import progress
from worldclone.models.actions import ActionSpace
from worldclone.models.autoencoder import Autoencoder
from worldclone.models.parts import Dynamics
from worldclone.survey.codec import PoseCodec
from worldclone.survey.discovery import NoSurvey
from worldclone.training.corpus import Corpus
from worldclone.training.dynamics import train_diffusion, train_direct
from worldclone.training.latent import Representation, encode_corpus, train_grwm, train_vae
from worldclone.training.loop import Diverged
from worldclone.training.motion import train_motion
from worldclone.training.pose import train_oracle, train_survey
from worldclone.training.settings import Settings

LATENT_DYNAMICS = "direct"


def _vae(corpus: Corpus, settings: Settings, device: torch.device) -> Representation:
    return encoded(train_vae(corpus, settings.autoencoder, settings.vae, device), corpus, device)


def _grwm(corpus: Corpus, settings: Settings, device: torch.device) -> Representation:
    return encoded(train_grwm(corpus, settings.autoencoder, settings.grwm, device), corpus, device)


def encoded(codec: Autoencoder, corpus: Corpus, device: torch.device) -> Representation:
    return Representation(codec, encode_corpus(codec, corpus, device), LATENT_DYNAMICS)


def _survey(corpus: Corpus, settings: Settings, device: torch.device) -> Representation:
    found = train_survey(corpus, settings.survey, device)
    if not found.notes["survey"]["holds"]:
        progress.say(f"Warning: the survey does not hold: {found.notes['survey']['verdict']}.")
    return found


def _oracle(corpus: Corpus, settings: Settings, device: torch.device) -> Representation:
    return train_oracle(corpus, settings.survey, device)


def _auto(corpus: Corpus, settings: Settings, device: torch.device) -> Representation:
    """The survey where held-out walks confirm it, else GRWM."""
    try:
        if not corpus.action_numbers:
            raise NoSurvey("the actions are continuous vectors")
        # On a copy of the random state, so that falling back gives the very clone of `grwm`.
        with torch.random.fork_rng(devices=[]):
            found = train_survey(corpus, settings.survey, device)
        if not found.notes["survey"]["holds"]:
            raise NoSurvey(found.notes["survey"]["verdict"])
    except (NoSurvey, Diverged) as error:
        reason = f"Chose grwm, since the survey does not hold: {error}."
    else:
        progress.say(reason := f"Chose survey: {found.notes['survey']['verdict']}.")
        return replace(found, notes=found.notes | {"reason": reason})
    progress.say(reason)
    return replace(_grwm(corpus, settings, device), notes={"reason": reason})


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
    return train_motion(codec, found.trajectories, settings.survey.contacts, device)


METHODS: dict[str, Callable[[Corpus, Settings, torch.device], Representation]] = {
    "auto": _auto,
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
