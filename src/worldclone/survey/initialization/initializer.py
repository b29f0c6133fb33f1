"""The first stage: from thumbnails and actions to a `Reconstruction` without a renderer."""

from collections.abc import Callable

import numpy as np
import torch

from worldclone import progress
from worldclone.data.episode import Floats
from worldclone.survey.config import SurveyConfig
from worldclone.survey.errors import NoSurvey
from worldclone.survey.frontend.descriptors import fit_features
from worldclone.survey.frontend.frames import FrameCache
from worldclone.survey.frontend.image_motion import ImageMotion
from worldclone.survey.frontend.retrieval import match_frames, match_noise
from worldclone.survey.frontend.static_steps import blank_views, static_thresholds, with_blank_turns
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.initialization.camera import guess_camera
from worldclone.survey.initialization.global_positions import solve_positions
from worldclone.survey.initialization.incremental import Registrar, Registration
from worldclone.survey.motion.calibration import Calibration, calibrate
from worldclone.survey.motion.lagged_calibration import closing, step_turns
from worldclone.survey.motion.rigid import RigidMotionModel
from worldclone.survey.reconstruction import FrontEnd, Reconstruction

MAX_ACTIONS = 16
FEWEST_STEPS = 64
BLAND = 0.2
"""A share of the matches."""
CUTTING_ROUNDS = 2
ENOUGH_REGISTERED = 0.6
"""A share of the segments. The rest may be of another map, which a laxer standard lets in."""
LAX = (4, 2)
"""The allowance and the least agreement of a second registration, as multiples of the first's."""

Strategy = Callable[[], Reconstruction]


class Initializer:
    """Runs the front end and the calibration, which the strategies share. Raises `NoSurvey`."""

    def __init__(self, cache: FrameCache, config: SurveyConfig) -> None:
        if cache.action_count > MAX_ACTIONS:
            raise NoSurvey(f"there are more than {MAX_ACTIONS} kinds of action")
        self.cache, self.config, linked = cache, config, cache.actions >= 0
        with progress.task("matching views", 3) as advance:
            thresholds = static_thresholds(cache.changes[linked])
            options = [cache.odometry(cache.changes > each) for each in thresholds]
            if options[-1].moved.sum() < FEWEST_STEPS or len(options[-1].starts) < 2:
                raise NoSurvey("there are too few steps that change the picture")
            self.rough = ImageMotion(cache.small, options[-1]).turns()
            options = [
                with_blank_turns(each, blank_views(cache.small, level), self.rough)
                for each, level in zip(options, thresholds, strict=True)
            ]
            self.features = fit_features(cache.small, options[-1], self.rough)
            self.described = self.features(cache.small)
            advance(1)
            self.matches = match_frames(self.described, options[-1])
            advance(1)
            found = [calibrate(each, self.matches, self.rough, config.matches) for each in options]
            best = int(np.argmax([each.closed if each else 0 for each in found]))
            self.odometry, self.calibration = options[best], found[best]
            self.static_threshold = thresholds[best]
            advance(1)

    def strategies(self) -> list[Strategy]:
        """The ways to a map, the likelier first. Each may raise `NoSurvey`."""
        odometry, config = self.odometry, self.config.matches
        turns = step_turns(odometry, self.matches, self.rough, config)
        if self.calibration is not None and turns is not None:
            fixed = self.calibration.motions.heading[odometry.actions] * odometry.moved
            own, plain = (closing(odometry, self.matches, each, config) for each in (turns, fixed))
            if own > self.config.global_positions.first_above_loops * plain:
                return [self.with_momentum, self.with_fixed_steps]
        return [self.with_fixed_steps, self.with_momentum]

    def with_fixed_steps(self) -> Reconstruction:
        calibration, config = self.calibration, self.config
        if calibration is None or calibration.closed < config.matches.least_closed_share:
            raise NoSurvey("no fixed motion for each action explains the views that recur")
        flow = ImageMotion(self.cache.small, self.odometry)
        camera = guess_camera(flow, calibration.motions)
        with progress.task("finding poses", 1) as advance:
            surprises = flow.surprises(calibration.motions.heading, camera[0])
            odometry, found = self._register(calibration, surprises)
            advance(1)
        front_end = FrontEnd(self.features, self.static_threshold, calibration.noise, *camera)
        poses = found.starts.take(odometry.segment).compose(odometry.dead_reckon(found.motions))
        motion = RigidMotionModel(found.motions)
        recon = Reconstruction(
            self.cache, config, front_end, odometry, motion, poses, found.registered
        )
        recon.agreement = found.agreement
        recon.require_registered()
        return recon

    def _first_map(self, calibration: Calibration) -> tuple[SurveyConfig, Registrar, Registration]:
        """By the strict allowance, which tells look-alike places apart. Where every view recurs all
        over the map, no place can meet it, and a laxer one is tried."""
        strict, found = self.config.registration, []
        for allowance, least in ((1, 1), LAX):
            own = strict.model_copy(update={"allowance": allowance * strict.allowance})
            config = self.config.model_copy(update={"registration": own})
            given = self.described.numpy(), self.matches, config
            registrar = Registrar(self.odometry, calibration, *given)
            if (best := registrar.best()).agreement >= least * strict.least_agreement:
                found.append((config, registrar, best))
                if best.registered.mean() >= ENOUGH_REGISTERED:
                    break
        if not found:
            raise NoSurvey(
                "with a fixed motion for each action, the episodes contradict each other"
            )
        return max(found, key=lambda each: each[2].registered.mean())

    def _register(
        self, calibration: Calibration, surprises: Floats
    ) -> tuple[Odometry, Registration]:
        """Segments that turn out to be broken are cut, and their pieces registered anew."""
        odometry, given = self.odometry, (self.described.numpy(), self.matches)
        config, registrar, found = self._first_map(calibration)
        for _ in range(CUTTING_ROUNDS):
            cuts, unsure = registrar.breaks(found, surprises)
            if not (cuts & (odometry.actions >= 0)).any():
                break
            whole, odometry = odometry, odometry.cut(cuts)
            parents = whole.segment[odometry.starts]
            pieces = np.bincount(parents)[parents] > 1
            registered = found.registered[parents] & ~pieces
            found = found._replace(starts=found.starts.take(parents), registered=registered)
            registrar = Registrar(odometry, calibration, *given, config)
            found = registrar.resume(found, pieces & ~unsure[odometry.starts])
            surprises = surprises * pieces[odometry.segment]  # only a piece may break again
        return odometry, found

    def with_momentum(self) -> Reconstruction:
        odometry, config = self.odometry.unblocked(), self.config
        # The closest matches are of blank walls, which look the same everywhere.
        first, second = torch.from_numpy(self.matches.T)
        gaps = (self.described[first] - self.described[second]).norm(dim=1)
        matches = self.matches[np.sort(gaps.argsort(stable=True)[int(BLAND * len(gaps)) :])]
        with progress.task("finding poses", 1) as advance:
            found, turns = None, step_turns(odometry, matches, self.rough, config.matches)
            if turns is not None:
                found = solve_positions(
                    odometry, self.described, matches, turns, config.global_positions
                )
            advance(1)
        if found is None:
            raise NoSurvey("no turns explain the views that recur")
        poses, motion = found
        flow = ImageMotion(self.cache.small, self.odometry.at_full_speed())
        camera = guess_camera(flow, motion.steady())
        front_end = FrontEnd(self.features, 0.0, match_noise(poses, matches), *camera)
        registered = np.ones(len(odometry.starts), bool)
        return Reconstruction(self.cache, config, front_end, odometry, motion, poses, registered)
