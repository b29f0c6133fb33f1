"""The legs' starts and the actions' motions as parameters, for the decoder's gradient to move."""

import numpy as np
import torch
from torch import Tensor, nn

from worldclone.survey.geometry.odometry import Poses, Walks
from worldclone.survey.motion.rigid import effects, freedom


class Adjustment(nn.Module):
    """Poses as a linear function of small corrections.

    Every correction is scaled so that a unit of it moves the views by about one step, and no two
    do the same thing. One learning rate then suits them all, although an error in the turn adds
    up along a leg and an error in its start does not.

    Matches draw the legs together, so a map comes out too small, by percents where views reach
    far. No leg can mend that alone. `zoom` sizes every leg about its middle instead, and the
    result is the map divided by as much.
    """

    base: Tensor
    leg: Tensor
    by_leg: Tensor
    by_motion: Tensor
    by_zoom: Tensor

    def __init__(
        self, walks: Walks, starts: Poses, motions: Poses, depth: float, tie: bool
    ) -> None:
        """`depth` is the usual distance to what is in view. With `tie`, motions that cannot be
        told from zero or from each other are made so, which stops them drifting apart."""
        super().__init__()
        self.walks = walks
        table, self.freedom = freedom(walks, motions, tie)
        self.motions = Poses.of(table)
        # Tying must not move the middle of a leg, which is what the frames have fixed.
        seen = starts.at(walks.leg).then(walks.reckon(motions))
        self.starts = starts = fit_starts(walks, walks.reckon(self.motions), seen, depth)
        poses = starts.at(walks.leg).then(walks.reckon(self.motions))

        arm = poses.position - walks.leg_mean(poses.position)[walks.leg]
        radius = np.sqrt(walks.leg_mean(np.abs(arm) ** 2) + depth**2)[walks.leg]
        swing = np.column_stack([-arm.imag, arm.real, np.ones(len(arm))]) / radius[:, None]
        metric = np.array([1, 1, depth])
        slopes = effects(walks, starts, table, self.freedom)
        # What a motion does to a leg as a whole is left to the leg's own parameters.
        for effect in np.moveaxis(slopes, 2, 0):
            effect[:, :2] -= walks.leg_mean(effect[:, :2])[walks.leg]
            effect -= swing * walks.leg_mean((effect * swing) @ metric**2)[walks.leg, None]
        scaled = np.concatenate(slopes[:: 1 + len(walks) // 20_000] * metric[:, None])
        sizes, axes = np.linalg.eigh(3 * scaled.T @ scaled / len(scaled))
        self.whitening = axes / np.sqrt(sizes.clip(min=0) + 1)

        self.depth = depth
        self.legs = nn.Parameter(torch.zeros(len(walks.starts), 3))
        self.shared = nn.Parameter(torch.zeros(len(self.freedom)))
        self.zoom = nn.Parameter(torch.zeros(()))
        self.radius = float(radius.mean())
        self.register_buffer("leg", torch.from_numpy(walks.leg), persistent=False)
        by_motion = slopes @ self.whitening.astype(np.float32)
        by_zoom = Poses(arm / self.radius, np.zeros(len(arm))).table()
        parts = {"base": poses.table(), "by_leg": swing, "by_motion": by_motion, "by_zoom": by_zoom}
        for name, values in parts.items():
            self.register_buffer(name, torch.from_numpy(values).float(), persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        """Frame numbers (B,) → poses (B, 3)."""
        own = self.legs.index_select(0, self.leg[frames])
        shift = nn.functional.pad(own[:, :2], (0, 1)) + self.by_leg[frames] * own[:, 2:]
        shift = shift + self.by_zoom[frames] * self.zoom
        return self.base[frames] + shift + self.by_motion[frames] @ self.shared

    def scale(self) -> float:
        """A step, in the units that `forward` has come to. `result` is in steps again."""
        return 1 + self.zoom.item() / self.radius

    @torch.no_grad()
    def result(self) -> tuple[Poses, Poses]:
        """The corrected starts and motions."""
        amounts = self.whitening @ self.shared.cpu().numpy().astype(np.float64)
        motions = Poses.of(self.motions.table() + np.tensordot(amounts, self.freedom, 1))
        poses = Poses.of(self(torch.arange(len(self.walks), device=self.leg.device)).cpu().numpy())
        poses = Poses(poses.position / self.scale(), poses.heading)
        return fit_starts(self.walks, self.walks.reckon(motions), poses, self.depth), motions


def fit_starts(walks: Walks, local: Poses, poses: Poses, depth: float) -> Poses:
    """(L,) the starts that carry each leg's `local` poses closest to `poses`."""
    own, other = walks.leg_mean(local.position), walks.leg_mean(poses.position)
    turns = np.exp(1j * (poses.heading - local.heading))
    products = poses.position * local.position.conj() + depth**2 * turns
    heading = np.angle(walks.leg_mean(products) - other * own.conj())
    return Poses(other - np.exp(1j * heading) * own, heading)
