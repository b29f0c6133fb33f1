"""The segments' starts and the actions' motions as parameters, for a renderer's gradient."""

import numpy as np
import torch
from torch import Tensor, nn

from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.motion.rigid import motion_jacobian, parameter_basis


class SegmentPoses(nn.Module):
    """Poses as a linear function of small corrections.

    Every correction is scaled so that a unit of it moves the views by about one step, and no two
    do the same thing. One learning rate then suits them all, although an error in the turn adds
    up along a segment and an error in its start does not.

    Matches draw the segments together, so a map comes out too small, by percents where views reach
    far. No segment can correct that alone. `zoom` sizes every segment about its middle instead, and
    the result is the map divided by as much.
    """

    base: Tensor
    segment: Tensor
    by_segment: Tensor
    by_motion: Tensor
    by_zoom: Tensor

    def __init__(
        self, odometry: Odometry, starts: SE2, motions: SE2, depth: float, tie: bool
    ) -> None:
        """`depth` is the usual distance to what is in view. With `tie`, motions that cannot be
        told from zero or from each other are made so, which stops them drifting apart."""
        super().__init__()
        self.odometry = odometry
        table, self.basis = parameter_basis(odometry, motions, tie)
        self.motions = SE2.from_array(table)
        # Tying must not move the middle of a segment, which is what the frames have fixed.
        seen = starts.take(odometry.segment).compose(odometry.dead_reckon(motions))
        self.starts = starts = fit_starts(odometry, odometry.dead_reckon(self.motions), seen, depth)
        poses = starts.take(odometry.segment).compose(odometry.dead_reckon(self.motions))

        arm = poses.position - odometry.segment_mean(poses.position)[odometry.segment]
        radius = np.sqrt(odometry.segment_mean(np.abs(arm) ** 2) + depth**2)[odometry.segment]
        swing = np.column_stack([-arm.imag, arm.real, np.ones(len(arm))]) / radius[:, None]
        metric = np.array([1, 1, depth])
        jacobian = motion_jacobian(odometry, starts, table, self.basis)
        # What a motion does to a segment as a whole is left to the segment's own parameters.
        for effect in np.moveaxis(jacobian, 2, 0):
            effect[:, :2] -= odometry.segment_mean(effect[:, :2])[odometry.segment]
            effect -= (
                swing * odometry.segment_mean((effect * swing) @ metric**2)[odometry.segment, None]
            )
        scaled = np.concatenate(jacobian[:: 1 + len(odometry) // 20_000] * metric[:, None])
        sizes, axes = np.linalg.eigh(3 * scaled.T @ scaled / len(scaled))
        self.whitening = axes / np.sqrt(sizes.clip(min=0) + 1)

        self.depth = depth
        self.segments = nn.Parameter(torch.zeros(len(odometry.starts), 3))
        self.shared = nn.Parameter(torch.zeros(len(self.basis)))
        self.zoom = nn.Parameter(torch.zeros(()))
        self.radius = float(radius.mean())
        self.register_buffer("segment", torch.from_numpy(odometry.segment), persistent=False)
        by_motion = jacobian @ self.whitening.astype(np.float32)
        by_zoom = SE2(arm / self.radius, np.zeros(len(arm))).to_array()
        parts = {
            "base": poses.to_array(),
            "by_segment": swing,
            "by_motion": by_motion,
            "by_zoom": by_zoom,
        }
        for name, values in parts.items():
            self.register_buffer(name, torch.from_numpy(values).float(), persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        """Frame numbers (B,) → poses (B, 3)."""
        own = self.segments.index_select(0, self.segment[frames])
        shift = nn.functional.pad(own[:, :2], (0, 1)) + self.by_segment[frames] * own[:, 2:]
        shift = shift + self.by_zoom[frames] * self.zoom
        return self.base[frames] + shift + self.by_motion[frames] @ self.shared

    def scale(self) -> float:
        """A step, in the units that `forward` has come to. `result` is in steps again."""
        return 1 + self.zoom.item() / self.radius

    @torch.no_grad()
    def result(self) -> tuple[SE2, SE2]:
        """The corrected starts and motions."""
        amounts = self.whitening @ self.shared.cpu().numpy().astype(np.float64)
        motions = SE2.from_array(self.motions.to_array() + np.tensordot(amounts, self.basis, 1))
        poses = SE2.from_array(
            self(torch.arange(len(self.odometry), device=self.segment.device)).cpu().numpy()
        )
        poses = SE2(poses.position / self.scale(), poses.heading)
        return fit_starts(
            self.odometry, self.odometry.dead_reckon(motions), poses, self.depth
        ), motions


def fit_starts(odometry: Odometry, local: SE2, poses: SE2, depth: float) -> SE2:
    """(L,) the starts that carry each segment's `local` poses closest to `poses`."""
    own, other = odometry.segment_mean(local.position), odometry.segment_mean(poses.position)
    turns = np.exp(1j * (poses.heading - local.heading))
    products = poses.position * local.position.conj() + depth**2 * turns
    heading = np.angle(odometry.segment_mean(products) - other * own.conj())
    return SE2(other - np.exp(1j * heading) * own, heading)
