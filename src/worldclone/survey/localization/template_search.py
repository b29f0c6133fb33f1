"""Finding a close-up: the picture is unfolded onto a flat wall, and slid along all the walls.

Keyframes are too sparse for a picture that one wall fills, since a hand's breadth changes it
wholly. Here every distance and slant is tried at every point, by one convolution.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.scene.renderer import Renderer
from worldclone.survey.geometry.polygons import Rings
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.localization.aliases import along_walls

PATCH = 20
"""Texels across what a picture shows of a wall."""
LEVEL_RATIO = 1.6
RANGES = LEVEL_RATIO ** np.linspace(-0.4, 0.4, 5)
"""Distances along the camera's axis, as multiples of a level's own."""
SLANTS = np.radians(np.arange(-64, 65, 8))
SHADING = 9
"""In texels. Anything broader is taken for lighting, which depends on the viewpoint."""
HUE_TOLERANCE = 0.2
"""The difference between two unit colours that cancels a perfect match of patterns."""


class Level(NamedTuple):
    """All walls laid end to end, in L columns, as they look from one distance."""

    distance: float
    pattern: Tensor  # (PATCH, L)
    strength: Tensor  # (L,) the norm of the patch about each column
    hues: Tensor  # (3, L)
    feet: SE2
    """(L,) each column's point, facing into its wall."""


class TemplateSearch:
    """The renderer's walls, for pictures taken from `nearest` to `farthest` steps away."""

    def __init__(self, renderer: Renderer, outline: Rings, nearest: float, farthest: float) -> None:
        self.renderer, self.outline, (mount, rays, _) = renderer, outline, renderer.lens()
        ahead, left, up = np.moveaxis(rays, -1, 0)
        self.slopes = (up / ahead).mean(1)
        self.tan_half_fovs = np.ptp(left / ahead, axis=1) / 2
        self.unmount = SE2.from_array(mount[None]).inverse()
        # Where the texels lie on a wall at distance 1.
        self.texel = 2 * self.tan_half_fovs.min() / PATCH
        self.across = (np.arange(PATCH) - (PATCH - 1) / 2) * self.texel
        self.heights = np.linspace(self.slopes[0], self.slopes[-1], PATCH + 2)[1:-1]
        count = max(1, int(np.ceil(np.log(farthest / nearest) / np.log(LEVEL_RATIO))))
        self.levels = [self._level(nearest * LEVEL_RATIO ** (k + 0.5)) for k in range(count)]

    def propose(self, frame: Tensor, count: int) -> Floats:
        """uint8 (H, W, 3) → at most `count` poses (K, 3) that show its pattern, best first."""
        ranges, slants = (x.ravel() for x in np.meshgrid(RANGES, SLANTS))
        colours, seen = self._unfold(frame[None], ranges, slants)
        hues = F.normalize((colours[0] * seen).sum((2, 3)).mean(1), dim=0)
        patches = _pattern(colours[0].mean(0), seen)
        patches = F.normalize(patches.flatten(1)).view_as(patches)
        scores, cameras = [], []
        for level in self.levels:
            matches = F.conv1d(_padded(level.pattern)[None], patches)[0]
            alike = matches.amax(0) / level.strength
            alike -= (level.hues - hues[:, None]).square().sum(0) / HUE_TOLERANCE**2
            peaks = alike == F.max_pool1d(alike[None], PATCH // 2 + 1, 1, PATCH // 4)[0]
            best, columns = alike.where(peaks, -torch.inf).topk(min(count, len(alike)))
            tried = matches[:, columns].argmax(0).cpu().numpy()
            turned = level.feet.take(columns.cpu().numpy()).compose(SE2(0j * tried, -slants[tried]))
            cameras.append(turned.compose(SE2(-level.distance * ranges[tried] + 0j, 0.0 * tried)))
            scores.append(best.cpu().numpy())
        table = np.concatenate([camera.compose(self.unmount).to_array() for camera in cameras])
        return table[np.argsort(-np.concatenate(scores), kind="stable")[:count]]

    def _level(self, distance: float) -> Level:
        feet, column = along_walls(self.outline, self.texel * distance)
        starts = column % PATCH == 0
        back = SE2(np.array([-distance * (1 - 1j * self.across[0])]), np.zeros(1))
        poses = torch.from_numpy(feet.take(starts).compose(back).compose(self.unmount).to_array())
        frames = self.renderer.frames(poses.float().to(self.renderer.device))
        tiles = self._unfold(frames, np.ones(1), np.zeros(1))[0][:, :, 0]
        strip = tiles[np.cumsum(starts) - 1, :, :, column % PATCH].permute(1, 2, 0)
        pattern = _pattern(strip.mean(0)[None], torch.ones_like(strip[:1]))[0]
        sums = torch.cat([pattern.square().sum(0, keepdim=True), strip.sum(1)])
        means = F.avg_pool1d(_padded(sums), PATCH, 1)
        strength = (PATCH * means[0]).sqrt() + 1
        return Level(distance, pattern, strength, F.normalize(means[1:], dim=0), feet)

    def _unfold(self, frames: Tensor, ranges: Floats, slants: Floats) -> tuple[Tensor, Tensor]:
        """uint8 (N, H, W, 3) → (N, 3, K, PATCH, PATCH): what they would show of K walls, each at a
        range and a slant; and which texels are in view, (K, PATCH, PATCH)."""
        depths = (ranges[:, None] + np.outer(np.sin(slants), self.across)).clip(min=1e-3)[:, None]
        slopes = -self.heights[:, None] / depths
        y = np.interp(slopes, -self.slopes, np.linspace(-1, 1, len(self.slopes)), -2, 2)
        x = np.outer(np.cos(slants), self.across)[:, None] / depths
        grid = np.stack([x / np.interp(slopes, -self.slopes, self.tan_half_fovs), y], -1)
        points = torch.from_numpy(grid).float().to(self.renderer.device)
        pictures, blur = frames.permute(0, 3, 1, 2).float(), frames.shape[2] // PATCH // 2
        pictures = F.avg_pool2d(pictures, 2 * blur + 1, 1, blur, count_include_pad=False)
        flat = points.flatten(0, 1).expand(len(frames), -1, -1, -1)
        colours = F.grid_sample(pictures, flat, padding_mode="border", align_corners=True)
        return colours.unflatten(2, (len(ranges), PATCH)), (points.abs() <= 1).all(-1).float()


def _pattern(grey: Tensor, seen: Tensor) -> Tensor:
    """(K, h, w) twice → the brightness less its surroundings', and zero where nothing is seen."""
    # With K last in memory, and down before across, the same box takes a fraction of the time.
    both = torch.stack([grey * seen, seen]).contiguous(memory_format=torch.channels_last)
    down = F.avg_pool2d(both, (SHADING, 1), 1, (SHADING // 2, 0))
    total, share = F.avg_pool2d(down, (1, SHADING), 1, (0, SHADING // 2))
    return (grey - total / share.clamp(min=1e-6)) * seen


def _padded(columns: Tensor) -> Tensor:
    return F.pad(columns, (PATCH // 2, PATCH // 2 - 1))
