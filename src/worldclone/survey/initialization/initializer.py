"""The first map for fixed steps: from thumbnails and actions to poses, without a renderer."""

from dataclasses import replace

import numpy as np

from worldclone import progress
from worldclone.data.episode import Floats
from worldclone.survey.config import SurveyConfig
from worldclone.survey.errors import NoSurvey
from worldclone.survey.frontend.descriptors import describe
from worldclone.survey.frontend.frames import FrameCache
from worldclone.survey.frontend.image_motion import USUAL_TAN_HALF_FOV, ImageMotion
from worldclone.survey.frontend.levelling import with_level_views
from worldclone.survey.frontend.retrieval import match_frames
from worldclone.survey.frontend.static_steps import blank_views, static_thresholds, with_blank_turns
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.initialization.camera import guess_camera
from worldclone.survey.initialization.incremental import Registrar, Registration, first_map
from worldclone.survey.motion.calibration import Calibration, calibrate
from worldclone.survey.motion.rigid import RigidMotionModel
from worldclone.survey.reconstruction import FrontEnd, Reconstruction

MAX_ACTIONS = 16
FEWEST_STEPS = 64
CUTTING_ROUNDS = 2


def require_steps(odometry: Odometry) -> None:
    if odometry.action_count > MAX_ACTIONS:
        raise NoSurvey(f"there are more than {MAX_ACTIONS} kinds of action")
    if odometry.moved.sum() < FEWEST_STEPS or len(odometry.starts) < 2:
        raise NoSurvey("there are too few steps that change the picture")


class Initializer:
    """Runs the front end and the calibration. Raises `NoSurvey`."""

    def __init__(self, cache: FrameCache, config: SurveyConfig) -> None:
        self.cache, self.config, linked = cache, config, cache.actions >= 0
        with progress.task("matching views", 3) as advance:
            thresholds = static_thresholds(cache.changes[linked])
            # A look that a limit stopped was not blocked by anything on the ground.
            looking = cache.looks() != 0
            options = [cache.odometry((cache.changes > each) | looking) for each in thresholds]
            require_steps(options[-1])
            self.rough = ImageMotion(cache.small, options[-1]).turns()
            self.rough[cache.actions[looking]] = 0
            options = [
                with_blank_turns(each, blank_views(cache.small, level), self.rough)
                for each, level in zip(options, thresholds, strict=True)
            ]
            options = [with_level_views(each, cache) for each in options]
            self.features, self.described = describe(cache, options[-1], self.rough[cache.actions])
            advance(1)
            self.matches = match_frames(self.described, options[-1])
            advance(1)
            found = [calibrate(each, self.matches, self.rough, config.matches) for each in options]
            best = int(np.argmax([each.closed if each else 0 for each in found]))
            self.odometry, self.calibration = options[best], found[best]
            self.static_threshold = thresholds[best]
            advance(1)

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
        front_end = FrontEnd(
            self.features,
            self.static_threshold,
            calibration.noise,
            *camera,
            pitch_scale=camera[0] / USUAL_TAN_HALF_FOV,
        )
        poses = found.starts.take(odometry.segment).compose(odometry.dead_reckon(found.motions))
        motion = RigidMotionModel(found.motions)
        recon = Reconstruction(
            self.cache,
            config,
            front_end,
            replace(odometry, unseen=None),
            motion,
            poses,
            found.registered,
        )
        recon.agreement = found.agreement
        recon.require_registered()
        return recon

    def _register(
        self, calibration: Calibration, surprises: Floats
    ) -> tuple[Odometry, Registration]:
        """Segments that turn out to be broken are cut, and their pieces registered anew."""
        odometry, given = self.odometry, (self.described.numpy(), self.matches)
        config, registrar, found = first_map(
            lambda own: Registrar(self.odometry, calibration, *given, own), self.config
        )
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
