"""Whether a survey holds, on the episodes that training held out."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d
from torch import Tensor

from worldclone import progress
from worldclone.data.episode import Episode
from worldclone.data.protocol import FAITHFUL_SHARE, HALF_RANGE, RUNNING_FRAMES
from worldclone.models.commands import LAGS
from worldclone.models.devices import average_pool
from worldclone.models.motion import PLANAR
from worldclone.models.parts import Dynamics
from worldclone.survey.codec import PoseCodec
from worldclone.survey.config import ValidationConfig

COARSE_PIXELS = 8
MISS_ROTATION_WEIGHT = 2.0
"""In a predicted pose's error, a radian counts as this many steps."""


def validate(
    codec: PoseCodec,
    held_out: list[Episode],
    config: ValidationConfig,
    dynamics: Callable[[], Dynamics] | None = None,
) -> dict[str, Any]:
    """Lay each episode on the map as its actions say, and see how many frames come out right.

    A false loop closure draws one place where there is another, and a discontinuity breaks every
    episode across it. A world that is not deterministic, or not one map, fails in the same way.
    If the frames pass, any `dynamics` are asked for, and must predict the poses that were found.
    """
    if not held_out:
        return {"holds": False, "verdict": "there is too little data to hold any out"}
    located, share, _ = _locate(codec, held_out, config)
    verdict = f"the map explains {share:.1%} of the frames of {len(held_out)} held-out episodes"
    if not (holds := share >= config.least_explained_share):
        verdict += f", short of {config.least_explained_share:.0%}"
    elif dynamics is not None:
        consistent = _consistent_share(dynamics(), located, config)
        if not (holds := consistent >= config.least_consistent_share):
            verdict += f", but the actions explain only {consistent:.0%} of the agent's moves"
    return {"holds": holds, "verdict": verdict, "explained": share}


def drawing_error(codec: PoseCodec, held_out: list[Episode], config: ValidationConfig) -> float:
    """The mean squared error of the episodes where the codec finds them. A lost stretch counts as
    the mean frame does."""
    return _locate(codec, held_out, config)[2]


@torch.no_grad()
def _locate(
    codec: PoseCodec, held_out: list[Episode], config: ValidationConfig
) -> tuple[list[tuple[Tensor, Tensor]], float, float]:
    """Each episode's latents and actions, the share of all frames that they explain, and the
    `drawing_error`."""
    device = codec.motions.device
    frames = [torch.tensor(episode.frames, device=device) for episode in held_out]
    sample = torch.cat(frames)[:: 1 + sum(map(len, frames)) // 512].float()
    sharp_bar, coarse_bar = (
        FAITHFUL_SHARE * x.var(0, correction=0).mean().item() for x in (sample, _coarse(sample))
    )
    blurred_bar = config.blurred_error_ratio * codec.spec.usual_error * HALF_RANGE**2
    located, explained, errors = [], [], []
    for episode, true in zip(progress.track(held_out, "checking the map"), frames, strict=True):
        actions = torch.tensor(episode.actions, device=device)
        latents = codec.context(true[None], actions[None])[0][0]
        gap = codec.decode(latents).float() - true
        sharp, coarse = (
            uniform_filter1d(x.square().mean((1, 2, 3)).cpu().numpy(), RUNNING_FRAMES)
            for x in (gap, _coarse(gap))
        )
        # A world may be finer than the renderer draws. A wrong place is wrong in few pixels too.
        explained.append((sharp < sharp_bar) | (coarse < coarse_bar) & (sharp < blurred_bar))
        errors.append(sharp.clip(max=sharp_bar / FAITHFUL_SHARE))
        located.append((latents.cpu(), actions.cpu()))
    return located, float(np.concatenate(explained).mean()), np.concatenate(errors).mean()


@torch.no_grad()
def _consistent_share(
    dynamics: Dynamics, located: list[tuple[Tensor, Tensor]], config: ValidationConfig
) -> float:
    """Of the poses, how many lie where the dynamics go from the poses some actions before."""
    length, near = LAGS + config.prediction_length, []
    for latents, actions in located:
        if len(latents) >= length:
            clips, taken = (
                latents.unfold(0, length, 1).mT,
                actions.unfold(0, length - 1, 1).movedim(-1, 1),
            )
            state = dynamics.start(clips[:, :LAGS], taken[:, : LAGS - 1], 0)
            ends = dynamics.run(state, taken[:, LAGS - 1 :])[1]["latent"]
            shift, turn = (ends - clips[:, -1])[:, :PLANAR].unflatten(1, (2, 2)).norm(dim=2).T
            near.append(shift + MISS_ROTATION_WEIGHT * turn < config.miss_steps)
    return torch.cat(near).float().mean().item() if near else 1.0


def _coarse(frames: Tensor) -> Tensor:
    return average_pool(frames.permute(0, 3, 1, 2), COARSE_PIXELS, COARSE_PIXELS)
