"""Aligning frames with what a renderer draws near them: one picture and its depth for each."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.devices import average_pool
from worldclone.models.monocular_depth import DEPTH_SIDE, PICTURE_SIDE
from worldclone.models.scene.overlay import Overlay
from worldclone.models.scene.renderer import Renderer, with_pitches
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.optim.factors import UnaryFactors
from worldclone.survey.two_view.views import DepthViews

SIGMAS = np.array([1.0, 1.0, 0.25])
"""How far a frame may be from where it is drawn."""
LEAST_ERROR = np.array([0.008, 0.008, 0.0008])


def as_small(frames: Tensor) -> NDArray[np.uint8]:
    """uint8 (N, H, W, 3) → (N, PICTURE_SIDE, PICTURE_SIDE, 3)."""
    if frames.shape[1:3] != (PICTURE_SIDE, PICTURE_SIDE):
        pooled = average_pool(frames.permute(0, 3, 1, 2).float(), PICTURE_SIDE, PICTURE_SIDE)
        frames = pooled.round_().byte().permute(0, 2, 3, 1)
    return frames.contiguous().cpu().numpy()


class RenderedViews:
    def __init__(self, renderer: Renderer, overlay: Overlay | None, fine: bool) -> None:
        """A `fine` picture is the mean of four times the pixels, if the frames had as many."""
        self.renderer, self.overlay = renderer, overlay
        height, width = (min(side, PICTURE_SIDE << fine) for side in renderer.size)
        self.size = renderer.size if overlay else (height, width)
        mount, rays, _ = renderer.lens((PICTURE_SIDE, PICTURE_SIDE))
        self.mount = SE2.from_array(mount)
        rays, stretch = rays.astype(float), PICTURE_SIDE / (PICTURE_SIDE - 1) / 2
        up, left = (rays[0] - rays[-1]).mean(0), (rays[:, 0] - rays[:, -1]).mean(0)
        self.pitch, down = math.atan2(-up[0], up[2]), float(np.linalg.norm(up)) * stretch
        horizon = -float(rays.mean((0, 1)) @ up) * stretch / down**2
        self.lens = float(np.linalg.norm(left)) * stretch, down, horizon

    @torch.no_grad()
    def factors(self, pictures: NDArray[np.uint8], poses: SE2, pitches: Floats) -> UnaryFactors:
        """What `as_small` pictures say of their poses (n,)."""
        count, table = (
            len(pictures),
            torch.from_numpy(with_pitches(poses.to_array(), pitches)).float(),
        )
        table = table.to(self.renderer.device)
        drawn = self.renderer.frames(table, self.size)
        small = as_small(self.overlay.erase(drawn) if self.overlay else drawn)
        nearness = 1 / self.renderer.depths(table, (DEPTH_SIDE, DEPTH_SIDE)).cpu().numpy()
        pitches = self.pitch + np.tile(pitches.sum(1), 2)
        views = DepthViews(np.concatenate([small, pictures]), nearness, pitches, self.lens)
        pairs = np.arange(count)[:, None] + (count, 0)
        found = views.align(pairs, np.zeros((count, 1, 3)), SIGMAS)

        back = SE2.from_array(found.motions).inverse()
        gaps = poses.delta_to(poses.compose(self.mount).compose(back).compose(self.mount.inverse()))
        turns = SE2(np.zeros(count, complex), poses.heading + self.mount.heading).rotations()
        covariance = np.linalg.inv(found.information + np.diag(SIGMAS**-2) / 100)
        information = turns @ np.linalg.inv(covariance + np.diag(LEAST_ERROR**2)) @ turns.mT
        return UnaryFactors(information, (information @ gaps[..., None])[..., 0])
