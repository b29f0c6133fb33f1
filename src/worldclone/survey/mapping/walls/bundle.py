"""Rounds of bundle adjustment of all poses and walls, which also fit the motion model."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import median_filter

from worldclone import progress
from worldclone.data.protocol import FAITHFUL_SHARE, RUNNING_FRAMES
from worldclone.models.scene.overlay import masked
from worldclone.models.scene.wall_renderer import WallPreview
from worldclone.survey.collision.sdf import LEAST_IMPACT
from worldclone.survey.errors import NoSurvey
from worldclone.survey.geometry.obstacles import PolygonObstacles
from worldclone.survey.geometry.se2 import ROTATION_WEIGHT, SE2, Mask
from worldclone.survey.mapping.deformation import DeformationGrid
from worldclone.survey.mapping.replay import replayed
from worldclone.survey.mapping.walls.factors import (
    WallFactors,
    contact_factors,
    photometric_factors,
)
from worldclone.survey.mapping.walls.geometry import deform, walls_of
from worldclone.survey.mapping.walls.schur import bundle_step
from worldclone.survey.motion.contact_factors import BodyParams, ContactFactors
from worldclone.survey.motion.contact_step import ContactModel
from worldclone.survey.motion.linear import Gauge, LinearMotionModel
from worldclone.survey.motion.prior import MotionPrior, ProcessNoise
from worldclone.survey.optim.factors import UnaryFactors, bounded
from worldclone.survey.photometric.linearize import CLEAR_VIEW, deltas_at, strip_factors
from worldclone.survey.reconstruction import Reconstruction

ROWS = 8
PIECE_FRAMES = 128
RETENTION_ROUNDS = 3
"""The retention is fitted only after these."""
DEFORMATIONS = 2
"""In each round."""
SOFTENING = 0.7
"""Noise in a photometric Jacobian passes for information, which would make every move too short."""
FRICTION_GAIN = 1.6
"""Poses at a wall mostly echo the friction that they were found with, so its change is raised."""
LOOSELY = np.array([0.3, 0.3, 0.1])
"""Steps that may differ this much from those found leave the poses to the pictures."""


class RoundConfig(NamedTuple):
    """Of one round."""

    detailed: bool
    rows: int
    delta: float
    """The width of the stencil, in radians."""
    deforming: bool = True
    manhattan: bool = True
    replaying: bool = True


# Until the walls are about right, the motion prior would push through those that are missing.
ROUGH = RoundConfig(False, ROWS, 0.03, deforming=False, manhattan=False)
FLAT = RoundConfig(False, ROWS, 0.03)
TEXTURED = RoundConfig(True, ROWS, 0.02)
# The pictures have the last word.
FINISHING = RoundConfig(True, 2 * ROWS, 0.01, manhattan=False, replaying=False)


def measure_body(recon: Reconstruction) -> None:
    """For poses that are known."""
    residuals, walls = recon.motion.residuals(recon.odometry, recon.poses), _walls(recon)
    distances = walls.nearest(recon.poses.position)[0][:, 0]
    hit = np.hypot(residuals[:, 0], residuals[:, 1]) > LEAST_IMPACT
    radius = float(np.median(np.append(distances[hit], distances.min())))
    contacts = ContactFactors(recon.poses, residuals, walls, BodyParams(radius))
    recon.body = BodyParams(radius, *contacts.fit_friction(residuals, np.ones(len(residuals))))


def _walls(recon: Reconstruction) -> PolygonObstacles:
    return PolygonObstacles.from_rings(walls_of(recon).outline())


class BundleAdjuster:
    def __init__(self, recon: Reconstruction) -> None:
        self.recon, self.scene, self.config = recon, walls_of(recon), recon.config.bundle
        self.rounds, self.errors = 0, np.zeros(0)

    @property
    def motion(self) -> LinearMotionModel:
        assert isinstance(self.recon.motion, LinearMotionModel)
        return self.recon.motion

    @property
    def sigma(self) -> float:
        """Of a free step, in this round."""
        tightened = self.config.first_sigma_steps * self.config.tightening**self.rounds
        return max(tightened, self.config.last_sigma_steps)

    @torch.no_grad()
    def round(self, config: RoundConfig) -> None:
        recon, walls = self.recon, _walls(self.recon)
        seen = self._observe(config, walls)
        self._fit_motion(seen.factors.summed(seen.frames, len(recon.odometry)), config.detailed)
        contacts = self._contacts()
        felt = contact_factors(contacts, recon.poses.position, walls, self.sigma)
        manhattan = self.config if config.manhattan else None
        factors = WallFactors.join([seen, felt])
        change, moves = bundle_step(self._prior(contacts), factors, walls, manhattan)
        recon.poses = recon.poses.retract(bounded(change))
        corners = torch.view_as_real(torch.from_numpy(walls.corners + moves))
        self.scene.walls.carry_to(corners.float().to(recon.device) / self.scene.reach)
        self._regauge(self.motion.gauge(recon.odometry))
        for _ in range(DEFORMATIONS * config.deforming):
            prior = self._prior(self._contacts())
            deform(recon, DeformationGrid.of(prior, recon.poses.position, self.scene.reach.item()))
        if config.replaying and self.rounds >= RETENTION_ROUNDS:
            clear = recon.preview(1).view_depths(recon.poses.to_array()) > CLEAR_VIEW
            model = ContactModel(self.motion, _walls(recon), recon.body)
            recon.poses = replayed(recon.odometry, recon.poses, clear, model)
        self.rounds += 1

    def faithful(self, slack: float = 1.0) -> Mask:
        """(N,) the frames about which the last round's running error was small."""
        recon, frames = self.recon, np.arange(len(self.recon.odometry))
        errors = np.interp(frames, recon.frames_in(recon.keyframes()), self.errors)
        return median_filter(errors, RUNNING_FRAMES) < slack * FAITHFUL_SHARE * recon.variance()

    def require_faithful(self, slack: float) -> None:
        """Give up a map that later rounds will not save. It may have `slack` times the error."""
        if (share := self.faithful(slack).mean()) < self.config.least_faithful_share:
            raise NoSurvey(
                f"with momentum, the map explains only {share:.0%} of the training frames"
            )

    def drop_outliers(self) -> None:
        """Cut out the stretches that are not drawn faithfully, and cut segments where they jump."""
        recon, jump = self.recon, self.recon.config.outliers.jump_steps
        shift, turn = SE2.from_array(self.motion.residuals(recon.odometry, recon.poses))
        recon.cut(self.faithful(), (np.abs(shift) > jump) | (ROTATION_WEIGHT * np.abs(turn) > jump))
        recon.require_registered()

    def _observe(self, config: RoundConfig, walls: PolygonObstacles) -> WallFactors:
        recon, parts, errors = self.recon, [], []
        phase = (0.5 + 0.618 * self.rounds) % 1  # other rows in each round, by the golden ratio
        whole = WallPreview(self.scene, config.rows, self.scene.size[1], config.detailed, phase)
        preview = masked(whole, recon.cache.overlay)
        pieces = recon.keyframes().split(PIECE_FRAMES)
        for keyframes in progress.track(pieces, f"tracking {self.rounds + 1}"):
            poses, target = recon.poses_in(keyframes), preview.of(recon.pictures_in(keyframes))
            deltas = deltas_at(preview, poses, config.delta)
            factors, error = strip_factors(preview, target, poses, deltas)
            factors = factors._replace(information=SOFTENING * factors.information)
            frames = recon.frames_in(keyframes)
            parts.append(photometric_factors(whole, walls, frames, poses, factors))
            errors.append(error)
        self.errors = np.concatenate(errors)
        return WallFactors.join(parts)

    def _fit_motion(self, pictures: UnaryFactors, detailed: bool) -> None:
        """Fit the body and the motion model.

        Both follow the poses that the pictures alone would choose. Smoothed ones would echo them.
        """
        recon, odometry, contacts = self.recon, self.recon.odometry, self._contacts()
        loosely = ProcessNoise(np.diag(LOOSELY**2), self.motion.residuals(odometry, recon.poses))
        prior = MotionPrior(odometry, recon.poses, self.motion, loosely)
        shown = recon.poses.retract(prior.solve(pictures))
        residuals, units = self.motion.residuals(odometry, shown), (1, 1, ROTATION_WEIGHT**2)
        own = np.linalg.inv(pictures.information + np.diag([4, 4, 40])).diagonal(0, 1, 2)
        own, squares = (np.add.reduceat(x * units, [0, 2], 1) for x in (own, residuals**2))
        variances = own + np.roll(own, 1, 0) + np.roll(own, 2, 0) / 2 + 1e-3
        radius = contacts.fit_radius(pictures) if self.rounds else recon.body.radius
        before = np.array(recon.body[1:])
        change = contacts.fit_friction(residuals, 1 / variances[:, 0]) - before
        friction, yaw_coupling = before + change * (FRICTION_GAIN if detailed else 1)
        recon.body = BodyParams(radius, float(np.clip(friction, 0, 1)), float(yaw_coupling))

        free = contacts.free_probability(self.sigma)
        uncoupled = free + (1 - free) / (1 + (recon.body.yaw_coupling / 0.02) ** 4)
        weights = np.column_stack([free * np.roll(free, 1), uncoupled]) / (variances + squares)
        early = self.rounds < RETENTION_ROUNDS
        retention = self.motion.retention if early else recon.poses.increments()
        fitted = LinearMotionModel.fit(odometry, shown.increments(), weights, retention)
        recon.motion = fitted.debiased(odometry, shown, uncoupled)

    def _prior(self, contacts: ContactFactors) -> MotionPrior:
        noise = contacts.process_noise(self.sigma)
        noise = noise._replace(
            covariance=noise.covariance + self.motion.forgotten(self.recon.odometry)
        )
        return MotionPrior(self.recon.odometry, self.recon.poses, self.motion, noise)

    def _contacts(self) -> ContactFactors:
        recon = self.recon
        residuals = self.motion.residuals(recon.odometry, recon.poses)
        return ContactFactors(recon.poses, residuals, _walls(recon), recon.body)

    def _regauge(self, gauge: Gauge) -> None:
        """Keep the renderer's pictures as they are."""
        recon, camera = self.recon, self.scene.camera
        recon.poses, recon.motion = gauge(recon.poses), self.motion.under(gauge, recon.odometry)
        mount = SE2.from_array(self.scene.lens().mount[None])
        ahead, left, yaw = gauge.shift.inverse().compose(mount).to_array()[0]
        camera.offset.copy_(torch.tensor([ahead, left], dtype=torch.float32) / gauge.unit)
        camera.yaw.fill_(yaw)
        self.scene.reach.div_(gauge.unit)
        recon.body = recon.body._replace(radius=recon.body.radius / gauge.unit)
