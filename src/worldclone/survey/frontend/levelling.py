"""Views of one place at different pitches, made comparable for the first map."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from worldclone.models.scene.voxels.pinhole import pixel_centres
from worldclone.survey.frontend.frames import FrameCache
from worldclone.survey.frontend.image_motion import USUAL_TAN_HALF_FOV
from worldclone.survey.geometry.odometry import Odometry

SHOWN = (0.7, 0.9)
"""The share of a level picture's height and width that is kept."""
STEEPEST = 0.6
"""In radians. A steeper view has too little in common with a level one."""
PIECE_FRAMES = 4096


def levelled(cache: FrameCache) -> torch.Tensor:
    """The thumbnails as a level camera would have taken them."""
    small, tan = torch.empty_like(cache.small), USUAL_TAN_HALF_FOV * cache.aspect
    down, across = (share * pixel_centres(small.shape[-1]) for share in SHOWN)
    up, parts = -tan * down[:, None], (small, cache.small, torch.from_numpy(cache.pitches).float())
    for out, own, pitch in zip(*(each.split(PIECE_FRAMES) for each in parts), strict=True):
        cos, sin = pitch.cos()[:, None, None], pitch.sin()[:, None, None]
        depth = (cos + up * sin).clamp(min=0.1)
        grid = torch.stack(torch.broadcast_tensors(across, (sin - up * cos) / tan), -1)
        out.copy_(F.grid_sample(own.float(), grid / depth[..., None], "bilinear", "border", False))
    return small


def with_level_views(odometry: Odometry, cache: FrameCache) -> Odometry:
    """In which only such frames are fresh as `levelled` makes new and comparable."""
    if cache.pitches is None:
        return odometry
    return replace(odometry, unseen=(cache.looks() != 0) | (np.abs(cache.pitches) > STEEPEST))
