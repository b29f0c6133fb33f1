"""A pose clone in the making: the footage, the poses as they stand, and the decoder."""

import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.scene.decoder import SceneDecoder, SceneShape, View, rows_of
from worldclone.survey.collision.sdf import TRAVEL
from worldclone.survey.frontend.frames import Footage
from worldclone.survey.geometry.occupancy import Footprint
from worldclone.survey.geometry.odometry import Indices, Mask, Walks
from worldclone.survey.initialization.initializer import Discovery
from worldclone.survey.motion.contact_factors import Body

PIECE_FRAMES = 64
ERROR_ROWS = 16


class Draft:
    """A slot is an index into the frames that the footage keeps in full."""

    def __init__(
        self, footage: Footage, found: Discovery, shape: SceneShape, device: torch.device
    ) -> None:
        self.footage, self.walks, self.device = footage, found.walks, device
        self.placed, self.motions, self.poses = found.placed.copy(), found.motions, found.poses
        self.inertia, self.body = found.inertia, Body()
        self.scene = SceneDecoder((footage.frames.shape[1], footage.frames.shape[2]), shape)
        self.scene.to(device)
        self._frames = footage.frames.to(device)
        with torch.no_grad():
            self.scene.camera.log_spread.fill_(np.log(found.spread))
            self.scene.camera.yaw.fill_(found.yaw)

    def usable(self) -> Mask:
        """(N,) the frames of the legs that are on the map."""
        return self.placed[self.walks.leg]

    def cut(self, keep: Mask, torn: Mask) -> None:
        """Begin new legs at the `torn` frames (N,), and take off the map those not to `keep`."""
        starts = torn | (keep != np.roll(keep, 1)) | (self.walks.actions < 0)
        self.placed = (keep & self.usable())[starts]
        actions = np.where(starts, -1, self.walks.actions)
        self.walks = Walks(actions, self.walks.moved & ~starts, self.walks.action_count)

    def slots(self, most: int | None = None) -> Tensor:
        """Those that there is anything to learn from, or an even sample of them."""
        slots = np.flatnonzero((self.usable() & self.walks.fresh)[self.footage.kept])
        return torch.from_numpy(slots[:: 1 + len(slots) // most if most else 1].copy())

    def frames_in(self, slots: Tensor) -> Indices:
        return self.footage.kept[slots.numpy()]

    def poses_in(self, slots: Tensor) -> Tensor:
        """(n, 3)."""
        table = self.poses.at(self.frames_in(slots)).table()
        return torch.from_numpy(table).float().to(self.device)

    def view(self, rows: int, phases: Tensor | float = 0.5) -> View:
        return self.scene.view(rows_of(self.scene.size[0], rows, phases).to(self.device))

    def target(self, slots: Tensor, view: View) -> Tensor:
        """(3, h, n, W), from -1 to 1."""
        pixels = self._frames[slots[:, None].to(self.device), view.rows]
        return pixels.permute(3, 1, 0, 2).contiguous() / 127.5 - 1

    @torch.no_grad()
    def errors(self, slots: Tensor, detailed: bool = True) -> Tensor:
        """(n, W): each column's mean squared error, over a sample of rows."""
        view = self.view(ERROR_ROWS)
        gaps = (
            self.scene(self.poses_in(part), view, detailed) - self.target(part, view)
            for part in slots.split(PIECE_FRAMES)
        )
        return torch.cat([gap.square().mean((0, 1)) for gap in gaps])

    @torch.no_grad()
    def depth(self) -> float:
        """The usual distance to what is in view, in steps."""
        _, _, hits = self.scene.cast(self.poses_in(self.slots(1000)), self.scene.view())
        return max(1.0, float(hits.depths.median() * self.scene.reach))

    def contacts(self) -> tuple[Floats, Floats]:
        """The positions (n, 2) that were reached, and those that walls kept the walker from."""
        walks, usable = self.walks, self.usable()
        if self.inertia is not None:
            return Footprint(self.poses.position[usable]).sides()
        aimed = self.poses.then(self.motions.at(walks.actions))
        refused = usable & ~walks.fresh & (np.abs(self.motions.position)[walks.actions] > TRAVEL)
        reached = self.poses.table()[usable & walks.fresh, :2]
        return _unique(reached), _unique(aimed.table()[refused, :2])


def _unique(points: Floats) -> Floats:
    _, first = np.unique(points.round(4) @ np.array([1, 1j]), return_index=True)
    return points[first]
