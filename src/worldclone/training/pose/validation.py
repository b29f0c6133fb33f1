"""Checks of what training made, on the trajectories that it held out."""

from typing import Any

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d

from worldclone import progress
from worldclone.data.episode import Episode
from worldclone.data.protocol import (
    FAITHFUL_SHARE,
    HALF_RANGE,
    RUNNING_FRAMES,
)
from worldclone.models.devices import average_pool
from worldclone.survey.codec import PoseCodec

COARSE_PIXELS = 8
BLURRED_ERROR = 6
"""Times the usual error. Leaves from close by are that much harder to draw."""
LEAST_EXPLAINED = 0.9
LEAST_CONSISTENT = 0.7
"""With momentum, frames are placed by their pictures, and may fit whatever the actions were."""


@torch.no_grad()
def validate(codec: PoseCodec, held_out: list[Episode]) -> dict[str, Any]:
    """Lay each trajectory on the map as its actions say, and see how many frames come out right.

    A fold draws one place where there is another, and a tear breaks every trajectory across it. A
    world that is not deterministic, or not one map, fails in the same way.
    """
    if not held_out:
        return {"holds": False, "verdict": "there is too little data to hold any out"}
    device = codec.motions.device
    frames = [torch.tensor(episode.frames, device=device) for episode in held_out]
    sample = torch.cat(frames)[:: 1 + sum(map(len, frames)) // 512].float()
    sharp_bar, coarse_bar = (
        x.var(0, correction=0).mean().item() for x in (sample, _coarse(sample))
    )
    usual = codec.spec.usual_error * HALF_RANGE**2
    explained, motion_consistent = [], []
    for episode, true in zip(progress.track(held_out, "checking the map"), frames, strict=True):
        latents, _ = codec.context(true[None], torch.tensor(episode.actions, device=device)[None])
        gap = codec.decode(latents[0]).float() - true
        sharp, coarse = (
            uniform_filter1d(x.square().mean((1, 2, 3)).cpu().numpy(), RUNNING_FRAMES)
            for x in (gap, _coarse(gap))
        )
        # Leaves may be finer than the renderer draws. A wrong place is wrong at a glance too.
        blurred = (coarse < FAITHFUL_SHARE * coarse_bar) & (sharp < BLURRED_ERROR * usual)
        explained.append((sharp < FAITHFUL_SHARE * sharp_bar) | blurred)
        motion_consistent.append(codec.motion_consistent(latents[0], episode.actions))
    share, followed = (float(np.concatenate(x).mean()) for x in (explained, motion_consistent))
    verdict = f"the map explains {share:.1%} of the frames of {len(held_out)} held-out trajectories"
    if share < LEAST_EXPLAINED:
        verdict += f", short of {LEAST_EXPLAINED:.0%}"
    elif followed < LEAST_CONSISTENT:
        verdict += f", but the actions explain only {followed:.0%} of the agent's moves"
    holds = share >= LEAST_EXPLAINED and followed >= LEAST_CONSISTENT
    return {"holds": holds, "verdict": verdict, "explained": share}


def _coarse(frames: torch.Tensor) -> torch.Tensor:
    return average_pool(frames.permute(0, 3, 1, 2), COARSE_PIXELS, COARSE_PIXELS)
