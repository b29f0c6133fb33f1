"""The oracle's poses: the true ones, in the survey's units. No other method reads them."""

import numpy as np

from worldclone.data.episode import Floats
from worldclone.survey.config import SurveyConfig
from worldclone.survey.errors import NoSurvey
from worldclone.survey.frontend.descriptors import fit_features
from worldclone.survey.frontend.frames import FrameCache
from worldclone.survey.frontend.image_motion import ImageMotion
from worldclone.survey.frontend.retrieval import match_frames, match_noise
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.initialization.camera import guess_camera
from worldclone.survey.motion.calibration import main_action
from worldclone.survey.motion.linear import LinearMotionModel
from worldclone.survey.motion.model import MotionModel
from worldclone.survey.motion.rigid import RigidMotionModel
from worldclone.survey.reconstruction import FrontEnd, Reconstruction

FIXED = 0.02
"""Steps are fixed if, on average, they differ from their action's by less than this many steps."""


def true_poses(cache: FrameCache, config: SurveyConfig) -> Reconstruction:
    """What an `Initializer` would find if it made no error."""
    table = cache.poses
    assert table is not None
    odometry = cache.odometry((table != np.roll(table, 1, 0)).any(1))
    if not (odometry.moved & (table[:, :2] != np.roll(table[:, :2], 1, 0)).any(1)).any():
        raise NoSurvey("the poses never move")
    flow = ImageMotion(cache.small, odometry)
    rough = flow.turns()
    # Data sets differ in which way y and the heading run. Turning left must shift the picture
    # right, and an action must be the same motion at every heading.
    turn_sign = 1 if _motions(odometry, SE2.from_array(table)).heading @ rough >= 0 else -1
    options = [SE2.from_array(table * (1, y_sign, turn_sign)) for y_sign in (1, -1)]
    poses = max(options, key=lambda poses: np.abs(_motions(odometry, poses).position).sum())
    motions = _motions(odometry, poses)
    unit = motions.position[main_action(odometry, motions)]
    poses = SE2(poses.position / abs(unit), poses.heading + np.angle(unit))
    motion: MotionModel = RigidMotionModel(
        SE2(np.round(motions.position / unit, 9), motions.heading)
    )

    features = fit_features(cache.small, odometry, rough)
    matches = match_frames(features(cache.small), odometry)
    linked = odometry.actions >= 0
    threshold = _static_threshold(cache.changes[linked], odometry.moved[linked])
    if np.linalg.norm(motion.residuals(odometry, poses)[odometry.moved], axis=1).mean() > FIXED:
        flow, odometry = ImageMotion(cache.small, odometry.at_full_speed()), odometry.unblocked()
        unit = LinearMotionModel.from_exact(odometry, poses).gauge(odometry).unit
        poses = SE2(poses.position / unit, poses.heading)
        motion = LinearMotionModel.from_exact(odometry, poses)
    camera = guess_camera(flow, motion.steady())
    front_end = FrontEnd(features, threshold, match_noise(poses, matches), *camera)
    registered = np.ones(len(odometry.starts), bool)
    return Reconstruction(cache, config, front_end, odometry, motion, poses, registered, known=True)


def _motions(odometry: Odometry, poses: SE2) -> SE2:
    """(A,) the mean motion of each action, where it took place."""
    sums = np.zeros((odometry.action_count, 3))
    np.add.at(sums, odometry.actions[odometry.moved], poses.increments().to_array()[odometry.moved])
    return SE2.from_array(sums / odometry.uses.clip(min=1)[:, None])


def _static_threshold(changes: Floats, moved: np.ndarray) -> float:
    """The change that tells moves from blocked steps best."""
    levels = np.append(0, np.quantile(changes, np.linspace(0, 0.6, 121)))
    return float(min(levels, key=lambda level: ((changes > level) != moved).sum()))
