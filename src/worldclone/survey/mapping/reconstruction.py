"""A pose clone in the making: the footage, the poses as they stand, and the renderer."""

import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.scene.decoder import SceneDecoder, SceneShape, View, rows_of
from worldclone.survey.collision.sdf import TRAVEL
from worldclone.survey.frontend.frames import FrameCache
from worldclone.survey.geometry.occupancy import OccupancyGrid
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import Indices, Mask
from worldclone.survey.initialization.initializer import Discovery
from worldclone.survey.motion.contact_factors import BodyParams

PIECE_FRAMES = 64
ERROR_ROWS = 16


class Reconstruction:
    """A slot is an index into the frames that the footage keeps in full."""

    def __init__(
        self, cache: FrameCache, found: Discovery, shape: SceneShape, device: torch.device
    ) -> None:
        self.cache, self.odometry, self.device = cache, found.odometry, device
        self.placed, self.motions, self.poses = found.placed.copy(), found.motions, found.poses
        self.motion, self.body = found.motion, BodyParams()
        self.scene = SceneDecoder((cache.frames.shape[1], cache.frames.shape[2]), shape)
        self.scene.to(device)
        self._frames = cache.frames.to(device)
        with torch.no_grad():
            self.scene.camera.log_spread.fill_(np.log(found.tan_half_fov))
            self.scene.camera.yaw.fill_(found.yaw)

    def usable(self) -> Mask:
        """(N,) the frames of the segments that are on the map."""
        return self.placed[self.odometry.segment]

    def cut(self, keep: Mask, broken: Mask) -> None:
        """Begin new segments at the `broken` frames (N,), and take off the map those not to
        `keep`."""
        starts = broken | (keep != np.roll(keep, 1)) | (self.odometry.actions < 0)
        self.placed = (keep & self.usable())[starts]
        actions = np.where(starts, -1, self.odometry.actions)
        self.odometry = Odometry(actions, self.odometry.moved & ~starts, self.odometry.action_count)

    def keyframes(self, most: int | None = None) -> Tensor:
        """Those that there is anything to learn from, or an even sample of them."""
        keyframes = np.flatnonzero((self.usable() & self.odometry.fresh)[self.cache.kept])
        return torch.from_numpy(keyframes[:: 1 + len(keyframes) // most if most else 1].copy())

    def frames_in(self, keyframes: Tensor) -> Indices:
        return self.cache.kept[keyframes.numpy()]

    def poses_in(self, keyframes: Tensor) -> Tensor:
        """(n, 3)."""
        table = self.poses.take(self.frames_in(keyframes)).to_array()
        return torch.from_numpy(table).float().to(self.device)

    def view(self, rows: int, phases: Tensor | float = 0.5) -> View:
        return self.scene.view(rows_of(self.scene.size[0], rows, phases).to(self.device))

    def target(self, keyframes: Tensor, view: View) -> Tensor:
        """(3, h, n, W), from -1 to 1."""
        pixels = self._frames[keyframes[:, None].to(self.device), view.rows]
        return pixels.permute(3, 1, 0, 2).contiguous() / 127.5 - 1

    @torch.no_grad()
    def errors(self, keyframes: Tensor, detailed: bool = True) -> Tensor:
        """(n, W): each column's mean squared error, over a sample of rows."""
        view = self.view(ERROR_ROWS)
        gaps = (
            self.scene(self.poses_in(part), view, detailed) - self.target(part, view)
            for part in keyframes.split(PIECE_FRAMES)
        )
        return torch.cat([gap.square().mean((0, 1)) for gap in gaps])

    @torch.no_grad()
    def depth(self) -> float:
        """The usual distance to what is in view, in steps."""
        _, _, hits = self.scene.cast(self.poses_in(self.keyframes(1000)), self.scene.view())
        return max(1.0, float(hits.depths.median() * self.scene.reach))

    def boundary_points(self) -> tuple[Floats, Floats]:
        """The positions (n, 2) that were reached, and those that walls kept the agent from."""
        odometry, usable = self.odometry, self.usable()
        if self.motion is not None:
            return OccupancyGrid(self.poses.position[usable]).sides()
        aimed = self.poses.compose(self.motions.take(odometry.actions))
        blocked = (
            usable & ~odometry.fresh & (np.abs(self.motions.position)[odometry.actions] > TRAVEL)
        )
        reached = self.poses.to_array()[usable & odometry.fresh, :2]
        return _unique(reached), _unique(aimed.to_array()[blocked, :2])


def _unique(points: Floats) -> Floats:
    _, first = np.unique(points.round(4) @ np.array([1, 1j]), return_index=True)
    return points[first]
