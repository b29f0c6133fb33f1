"""One round of tracking: it moves all poses and walls at once, and learns the agent's physics."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import median_filter

from worldclone import progress
from worldclone.data.protocol import FAITHFUL_SHARE, RUNNING_FRAMES
from worldclone.survey.errors import require_registered
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.mapping.deformation import DeformationGrid
from worldclone.survey.mapping.reconstruction import Reconstruction
from worldclone.survey.mapping.replay import replayed
from worldclone.survey.mapping.schur import bundle_step
from worldclone.survey.mapping.walls import deform
from worldclone.survey.motion.contact_factors import BodyParams, ContactFactors, corners_of
from worldclone.survey.motion.contact_step import ContactModel
from worldclone.survey.motion.linear import Gauge, LinearMotionModel
from worldclone.survey.motion.prior import MotionPrior, ProcessNoise
from worldclone.survey.optim.factors import UnaryFactors, bounded
from worldclone.survey.photometric.wall_factors import (
    CLEAR_VIEW,
    WallFactors,
    deltas_at,
    strip_factors,
    view_depths,
    wall_factors,
)

ROWS = 8
PIECE_FRAMES = 128
STEP_SIGMAS = (0.25, 0.025)
"""Of a free stride, in the first round and in the last ones."""
TIGHTENING = 0.8
RETENTION_ROUNDS = 3
"""The carry is fitted only after these."""
DEFORMATIONS = 2
"""In each round."""
SOFTENING = 0.7
"""Noise in a picture's slopes passes for information, which would make every move too short."""
FRICTION_GAIN = 1.6
"""Poses at a wall mostly echo the friction that they were found with, so its change is raised."""
LOOSELY = np.array([0.3, 0.3, 0.1])
"""Steps that may differ this much from those found leave the poses to the pictures."""
DISCONTINUITY = 2.0
"""A motion residual of more steps than this is no wall's doing."""


class RoundConfig(NamedTuple):
    """Of one round."""

    detailed: bool
    rows: int
    delta: float
    """The turn over which slopes are taken."""
    deforming: bool = True
    manhattan: bool = True
    replaying: bool = True


# Until the walls are about right, the motion prior would push through those that are missing.
ROUGH = RoundConfig(False, ROWS, 0.03, deforming=False, manhattan=False)
FLAT = RoundConfig(False, ROWS, 0.03)
TEXTURED = RoundConfig(True, ROWS, 0.02)
# The pictures have the last word.
FINISHING = RoundConfig(True, 2 * ROWS, 0.01, manhattan=False, replaying=False)


def measure_body(reconstruction: Reconstruction) -> None:
    """For poses that are known."""
    assert reconstruction.motion is not None
    residuals, walls = (
        reconstruction.motion.residuals(reconstruction.odometry, reconstruction.poses),
        corners_of(reconstruction.scene),
    )
    distances = ContactFactors(reconstruction.poses, residuals, walls, BodyParams()).distances[:, 0]
    hit = np.hypot(residuals[:, 0], residuals[:, 1]) > 0.1
    radius = float(np.median(np.append(distances[hit], distances.min())))
    contacts = ContactFactors(reconstruction.poses, residuals, walls, BodyParams(radius))
    reconstruction.body = BodyParams(
        radius, *contacts.fit_friction(residuals, np.ones(len(residuals)))
    )


class BundleAdjuster:
    def __init__(self, reconstruction: Reconstruction) -> None:
        self.reconstruction, self.rounds, self.errors = reconstruction, 0, np.zeros(0)

    @property
    def motion(self) -> LinearMotionModel:
        assert self.reconstruction.motion is not None
        return self.reconstruction.motion

    @property
    def sigma(self) -> float:
        return max(STEP_SIGMAS[0] * TIGHTENING**self.rounds, STEP_SIGMAS[1])

    @torch.no_grad()
    def round(self, config: RoundConfig) -> None:
        reconstruction, seen = self.reconstruction, self._observe(config)
        self._learn(seen.factors.summed(seen.frames, len(reconstruction.odometry)), config.detailed)
        contacts, walls = self._contacts(), corners_of(reconstruction.scene)
        seen = WallFactors.join([seen, contacts.wall_factors(self.sigma)])
        change, moves = bundle_step(self._prior(contacts), seen, walls, config.manhattan)
        reconstruction.poses = reconstruction.poses.retract(bounded(change))
        corners = torch.view_as_real(torch.from_numpy(walls[0] + moves))
        reconstruction.scene.walls.carry_to(
            corners.float().to(reconstruction.device) / reconstruction.scene.reach
        )
        self._regauge(self.motion.gauge(reconstruction.odometry))
        for _ in range(DEFORMATIONS * config.deforming):
            prior = self._prior(self._contacts())
            deform(
                reconstruction,
                DeformationGrid.of(
                    prior, reconstruction.poses.position, reconstruction.scene.reach.item()
                ),
            )
        if config.replaying and self.rounds >= RETENTION_ROUNDS:
            self._replay()
        self.rounds += 1

    def drop_outliers(self) -> None:
        """Cut out the stretches that are not drawn faithfully, and cut segments where broken."""
        reconstruction, keyframes = self.reconstruction, self.reconstruction.keyframes()
        variance = (
            reconstruction.target(reconstruction.keyframes(1000), reconstruction.view(ROWS))
            .var(2)
            .mean()
            .item()
        )
        errors = np.interp(
            np.arange(len(reconstruction.odometry)),
            reconstruction.frames_in(keyframes),
            self.errors,
        )
        residuals = SE2.from_array(
            self.motion.residuals(reconstruction.odometry, reconstruction.poses)
        )
        broken = (np.abs(residuals.position) > DISCONTINUITY) | (
            np.abs(residuals.heading) > DISCONTINUITY / 4
        )
        reconstruction.cut(
            median_filter(errors, RUNNING_FRAMES) < FAITHFUL_SHARE * variance, broken
        )
        require_registered(float(reconstruction.usable().mean()))

    def _observe(self, config: RoundConfig) -> WallFactors:
        reconstruction, parts, errors = self.reconstruction, [], []
        # Other rows in each round, by the golden ratio.
        view = reconstruction.view(config.rows, (0.5 + 0.618 * self.rounds) % 1)
        draw = reconstruction.scene.drawing(view, config.detailed)
        for keyframes in progress.track(
            reconstruction.keyframes().split(PIECE_FRAMES), f"tracking {self.rounds + 1}"
        ):
            frames = reconstruction.frames_in(keyframes)
            poses, target = (
                reconstruction.poses.take(frames).to_array(),
                reconstruction.target(keyframes, view),
            )
            deltas = deltas_at(reconstruction.scene, view, poses, config.delta)
            factors, error = strip_factors(draw, target.permute(2, 0, 1, 3), poses, deltas)
            factors = factors._replace(information=SOFTENING * factors.information)
            parts.append(wall_factors(reconstruction.scene, view, frames, poses, factors))
            errors.append(error)
        self.errors = np.concatenate(errors)
        return WallFactors.join(parts)

    def _replay(self) -> None:
        reconstruction, view = self.reconstruction, self.reconstruction.view(1)
        clear = (
            view_depths(reconstruction.scene, view, reconstruction.poses.to_array()) > CLEAR_VIEW
        )
        contact_model = ContactModel(
            self.motion, corners_of(reconstruction.scene), reconstruction.body
        )
        reconstruction.poses = replayed(
            reconstruction.odometry, reconstruction.poses, clear, contact_model
        )

    def _learn(self, pictures: UnaryFactors, detailed: bool) -> None:
        """Fit the body and the motion prior.

        Both follow the poses that the pictures alone would choose. Smoothed ones would echo them.
        """
        reconstruction, odometry, contacts = (
            self.reconstruction,
            self.reconstruction.odometry,
            self._contacts(),
        )
        loosely = ProcessNoise(
            np.diag(LOOSELY**2), self.motion.residuals(odometry, reconstruction.poses)
        )
        shown = reconstruction.poses.retract(
            MotionPrior(odometry, reconstruction.poses, self.motion, loosely).solve(pictures)
        )
        residuals = self.motion.residuals(odometry, shown)
        # A radian counts as four steps.
        variances = np.linalg.inv(pictures.information + np.diag([4, 4, 40])).diagonal(0, 1, 2)
        variances, squares = (
            np.add.reduceat(x * (1, 1, 16), [0, 2], 1) for x in (variances, residuals**2)
        )
        variances = variances + np.roll(variances, 1, 0) + np.roll(variances, 2, 0) / 2 + 1e-3
        radius = contacts.fit_radius(pictures) if self.rounds else reconstruction.body.radius
        before = np.array(reconstruction.body[1:])
        change = contacts.fit_friction(residuals, 1 / variances[:, 0]) - before
        friction, yaw_coupling = before + change * (FRICTION_GAIN if detailed else 1)
        reconstruction.body = BodyParams(
            radius, float(np.clip(friction, 0, 1)), float(yaw_coupling)
        )

        free = contacts.free_probability(self.sigma)
        uncoupled = free + (1 - free) / (1 + (reconstruction.body.yaw_coupling / 0.02) ** 4)
        weights = np.column_stack([free * np.roll(free, 1), uncoupled]) / (variances + squares)
        retention = (
            self.motion.retention
            if self.rounds < RETENTION_ROUNDS
            else reconstruction.poses.increments()
        )
        fitted = LinearMotionModel.fit(odometry, shown.increments(), weights, retention)
        reconstruction.motion = fitted.debiased(odometry, shown, uncoupled)

    def _prior(self, contacts: ContactFactors) -> MotionPrior:
        reconstruction = self.reconstruction
        return MotionPrior(
            reconstruction.odometry,
            reconstruction.poses,
            self.motion,
            contacts.process_noise(self.sigma),
        )

    def _contacts(self) -> ContactFactors:
        reconstruction = self.reconstruction
        residuals = self.motion.residuals(reconstruction.odometry, reconstruction.poses)
        return ContactFactors(
            reconstruction.poses, residuals, corners_of(reconstruction.scene), reconstruction.body
        )

    def _regauge(self, gauge: Gauge) -> None:
        """Keep the renderer's pictures as they are."""
        reconstruction, camera = self.reconstruction, self.reconstruction.scene.camera
        reconstruction.poses, reconstruction.motion = (
            gauge(reconstruction.poses),
            self.motion.under(gauge, reconstruction.odometry),
        )
        reconstruction.motions = self.motion.steady()
        mount = SE2.from_array(np.array([[*camera.offset.tolist(), camera.yaw.item()]]))
        ahead, left, yaw = gauge.shift.inverse().compose(mount).to_array()[0]
        camera.offset.copy_(torch.tensor([ahead, left], dtype=torch.float32) / gauge.unit)
        camera.yaw.fill_(yaw)
        reconstruction.scene.reach.div_(gauge.unit)
        reconstruction.body = reconstruction.body._replace(
            radius=reconstruction.body.radius / gauge.unit
        )
