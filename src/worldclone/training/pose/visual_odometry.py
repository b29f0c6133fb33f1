"""Measuring every step in the pictures. Depth, camera and motion model improve one another."""

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import PositiveInt

from worldclone import progress
from worldclone.data.episode import Floats
from worldclone.models.monocular_depth import DEPTH_SIDE, PLANES, MonocularDepth, nearness
from worldclone.models.parts import Config
from worldclone.survey.errors import NoSurvey
from worldclone.survey.frontend.image_motion import USUAL_TAN_HALF_FOV
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2, Indices, Mask
from worldclone.survey.motion.fitting import fit_motion, refit_strides, sureness
from worldclone.survey.motion.fusion import Measured, StepFusion, StepNoise
from worldclone.survey.motion.linear import LinearMotionModel
from worldclone.survey.two_view.camera import fit_camera
from worldclone.survey.two_view.pixels import Optics
from worldclone.survey.two_view.sweep import Neighbourhoods
from worldclone.survey.two_view.views import Alignments, DepthViews
from worldclone.training.engine.loop import Schedule
from worldclone.training.pose.depth import predict_nearness, train_depth
from worldclone.training.pose.frames import sample_segments

FIRST_TURNS = (0, -0.3, 0.3, -0.65, 0.65)
FLAT_SIGMAS = np.array([0.3, 0.005, 0.7])
"""Before there is depth, all lies at a distance of 1, and a step aside passes for a turn."""
STEP_SIGMAS = np.array([0.7, 0.7, 0.1])
LEAST_PARALLAX = 1e-3


class OdometryTraining(Config):
    rounds: PositiveInt
    frames: PositiveInt
    """About so many are measured in each round but the last, which takes all."""
    stereo_frames: PositiveInt
    schedule: Schedule
    """Of the depth network, in each round."""


class VisualOdometry:
    def __init__(
        self,
        pictures: NDArray[np.uint8],
        pitches: Floats,
        odometry: Odometry,
        aspect: float,
        settings: OdometryTraining,
        device: torch.device,
    ) -> None:
        """`pitches` (N,) are as the usual lens sees them. `aspect` is height over width."""
        self.seen_pitches = pitches
        self.pictures, self.odometry, self.settings = pictures, odometry, settings
        self.lens: Optics = (USUAL_TAN_HALF_FOV, USUAL_TAN_HALF_FOV * aspect, 0.0)
        self.pitch, self.usual, self.network = 0.0, 1.0, MonocularDepth().to(device)
        self.chosen = np.isin(odometry.segment, sample_segments(odometry, settings.frames))
        self.sample, self.shown = odometry.take(self.chosen), pictures[self.chosen]

        flat = np.ones((len(self.sample), DEPTH_SIDE, DEPTH_SIDE), np.float32)
        guesses = np.tile(np.outer(FIRST_TURNS, (0, 0, 1)), (len(flat), 1, 1))
        found = self._views(self.chosen, flat).align(_steps(len(flat)), guesses, FLAT_SIGMAS)
        self.found, self.motion = self._fitted(self.sample, found)

    def turns(self) -> Floats:
        """(N,) by the motion model."""
        return self.motion.dead_reckon(self.odometry).increments().heading * (
            self.odometry.actions >= 0
        )

    def pitch_scale(self) -> float:
        return self.lens[0] / USUAL_TAN_HALF_FOV

    def measured(self) -> Measured:
        """The steps of the latest round."""
        return Measured(self.found.motions, self.found.covariance())

    def scale_turns(self, factor: float) -> None:
        """The field of view grows with them, so that the pictures move as they did."""
        self.lens = (self.lens[0] * factor, self.lens[1] * factor, self.lens[2])
        scaled = self.found._replace(motions=self.found.motions * (1, 1, factor))
        self.found, self.motion = self._fitted(self.sample, scaled)

    def improve(self, last: bool) -> DepthViews:
        """One round. It takes all frames if it is the `last`."""
        near = _neighbourhoods(StepFusion(self.sample, self.motion, self.measured()), self.settings)
        planes = self.usual * nearness(torch.arange(PLANES).double()).numpy()
        tilts = self.pitch_scale() * self.seen_pitches[self.chosen]
        self.lens, self.pitch = fit_camera(self.shown, tilts, self.lens, self.pitch, near, planes)
        given = self.shown, tilts + self.pitch, self.lens, near, self.usual
        train_depth(self.network, *given, self.settings.schedule)

        odometry, chosen = self.odometry if last else self.sample, self.chosen | last
        with progress.task("measuring steps", 1) as advance:
            depths = predict_nearness(self.network, self.pictures[chosen], self.usual)
            views = self._views(chosen, depths)
            free = self.motion.dead_reckon(odometry).increments().to_array()
            free *= (odometry.actions >= 0)[:, None]
            guesses = np.stack([free, free * (0, 0, 1)], 1)
            found, usual = views.align(_steps(len(free)), guesses, STEP_SIGMAS), self.usual
            self.found, self.motion = self._fitted(odometry, found)
            advance(1)
        views.nearness[:] *= self.usual / usual
        return views

    def _views(self, chosen: Mask, depths: NDArray[np.float32]) -> DepthViews:
        pitches = self.pitch + self.pitch_scale() * self.seen_pitches[chosen]
        return DepthViews(self.pictures[chosen], depths, pitches, self.lens)

    def _fitted(
        self, odometry: Odometry, found: Alignments
    ) -> tuple[Alignments, LinearMotionModel]:
        """In the unit that the motion model gives. The usual inverse depth follows."""
        trust = sureness(np.sqrt(found.information[:, 2, 2]))
        steps = SE2.from_array(found.motions)
        motion = fit_motion(odometry, steps, trust)
        unit = motion.full_speed(odometry)
        self.usual *= unit
        if self.usual < LEAST_PARALLAX:
            raise NoSurvey("no action moves the agent as far as the pictures show")
        scale = np.array([unit, unit, 1])
        information = found.information * np.outer(scale, scale)
        found = found._replace(motions=found.motions / scale, information=information)
        measured = Measured(found.motions, found.covariance())
        return found, refit_strides(odometry, motion.scaled(1 / unit), measured, 1)


def _steps(count: int) -> Indices:
    return (np.arange(count)[:, None] + (-1, 0)).clip(min=0)


def _neighbourhoods(fusion: StepFusion, settings: OdometryTraining) -> Neighbourhoods:
    """Of frames between free steps, whose length is known without depth."""
    odometry, count = fusion.odometry, len(fusion.odometry)
    steps = SE2.from_array(fusion.edges(StepNoise()).motions)
    trust = 1 - 0.8 * fusion.strides.contact
    worth = np.abs(steps.position).clip(max=0.5) * trust * (odometry.actions >= 0)
    chances = torch.from_numpy(worth + np.roll(worth, -1) + 0.02)
    sources = torch.multinomial(chances, min(count, settings.stereo_frames)).sort().values.numpy()
    return Neighbourhoods.about(sources, odometry.integrate(steps), odometry, trust)
