"""The oracle's poses: the true ones, in the survey's units. No other method reads them."""

import numpy as np

from worldclone.data.episode import Floats
from worldclone.survey.config import SurveyConfig
from worldclone.survey.errors import NoSurvey
from worldclone.survey.frontend.descriptors import describe
from worldclone.survey.frontend.frames import FrameCache
from worldclone.survey.frontend.image_motion import ImageMotion
from worldclone.survey.frontend.retrieval import match_frames, match_noise
from worldclone.survey.geometry.occupancy import OccupancyGrid
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.initialization.camera import guess_camera
from worldclone.survey.motion.calibration import main_action
from worldclone.survey.motion.fitting import fit_exact_motion
from worldclone.survey.motion.linear import FULL_SPEED, LinearMotionModel
from worldclone.survey.motion.model import MotionModel
from worldclone.survey.motion.rigid import RigidMotionModel
from worldclone.survey.reconstruction import FrontEnd, Reconstruction

ROOMY = 0.8
"""This many steps within the visited area, most steps are free."""
TYPICAL_ONE_IN = 100
LEVEL = 0.2
"""Heights that differ by fewer steps count as one."""
FIXED = 0.02
"""Steps are fixed if, on average, they differ from their action's by less than this many steps."""


def true_poses(cache: FrameCache, config: SurveyConfig) -> Reconstruction:
    """What an `Initializer` would find if it made no error."""
    table = cache.poses
    assert table is not None
    odometry = cache.odometry((table != np.roll(table, 1, 0)).any(1) | (cache.looks() != 0))
    if not (odometry.moved & (table[:, :2] != np.roll(table[:, :2], 1, 0)).any(1)).any():
        raise NoSurvey("the poses never move")
    # Data sets differ in which way y and the heading run. Turning left must shift the picture
    # right, and an action must be the same motion at every heading.
    typical = _typical(odometry, SE2.from_array(table))
    turns = _motions(typical, SE2.from_array(table)).heading
    turn_sign = 1 if turns @ ImageMotion(cache.small, typical).turns() >= 0 else -1
    options = [SE2.from_array(table * (1, y_sign, turn_sign)) for y_sign in (1, -1)]
    poses = max(options, key=lambda x: np.abs(_motions(odometry, x).position) @ odometry.uses)
    motions = _motions(odometry, poses)
    unit = motions.position[main_action(odometry, motions)]
    poses = SE2(poses.position / abs(unit), poses.heading + np.angle(unit))
    length = abs(unit)
    motion: MotionModel = RigidMotionModel(
        SE2(np.round(motions.position / unit, 9), motions.heading)
    )

    linked = odometry.actions >= 0
    features, described = describe(cache, odometry, poses.increments().heading * linked)
    matches = match_frames(described, odometry)
    threshold = _static_threshold(cache.changes[linked], odometry.moved[linked])
    misfit = np.linalg.norm(motion.residuals(odometry, poses)[odometry.moved], axis=1).mean()
    if cache.space or misfit > FIXED:
        odometry, speed = odometry.unblocked(), np.abs(poses.increments().position[linked])
        poses = SE2(poses.position / (full := np.quantile(speed, FULL_SPEED)), poses.heading)
        length *= full
        motion = _exact_motion(odometry, poses)
        camera = guess_camera(ImageMotion(cache.small, typical), _motions(typical, poses))
    else:
        camera = guess_camera(ImageMotion(cache.small, odometry), motion.steady())
    front_end = FrontEnd(features, threshold, match_noise(poses, matches), *camera)
    registered = np.ones(len(odometry.starts), bool)
    recon = Reconstruction(
        cache, config, front_end, odometry, motion, poses, registered, known=True
    )
    if (
        cache.height_pitch is not None
        and np.ptp(heights := cache.height_pitch[:, 0] / length) > LEVEL
    ):
        recon.heights = heights - np.median(heights)
    return recon


def _exact_motion(odometry: Odometry, poses: SE2) -> LinearMotionModel:
    ground = OccupancyGrid(poses.position)
    roomy = ground.inward[ground.cells(poses.position)] > ROOMY
    return fit_exact_motion(odometry, poses.increments(), roomy[:, None] + 0.01)


def _typical(odometry: Odometry, poses: SE2) -> Odometry:
    """As if there were two actions: some steps that are much the same fast stride, and some that
    are much the same sharp turn. Neither depends on the way that y runs."""
    strides, turns = poses.increments()
    lengths, steps = np.abs(strides), np.flatnonzero(odometry.moved)
    sharpest = turns[steps][np.argsort(np.abs(turns[steps]))[int(FULL_SPEED * (len(steps) - 1))]]
    fastest, actions = np.quantile(lengths[steps], FULL_SPEED), odometry.actions.clip(max=0)
    unit, moved = abs(sharpest) + 1e-9, np.zeros(len(odometry), bool)
    oddness = (
        np.abs(lengths / (fastest + 1e-9) - 1) + np.abs(turns) / unit,
        np.abs(turns - sharpest) / unit + lengths / (fastest + 1e-9) / 4,
    )
    for action, odd in enumerate(oddness):
        own = steps[np.argsort(odd[steps], kind="stable")[: 1 + len(steps) // TYPICAL_ONE_IN]]
        actions[own], moved[own] = action, True
    return Odometry(actions, moved, len(oddness))


def _motions(odometry: Odometry, poses: SE2) -> SE2:
    """(A,) the mean motion of each action, where it took place."""
    sums = np.zeros((odometry.action_count, 3))
    np.add.at(sums, odometry.actions[odometry.moved], poses.increments().to_array()[odometry.moved])
    return SE2.from_array(sums / odometry.uses.clip(min=1)[:, None])


def _static_threshold(changes: Floats, moved: np.ndarray) -> float:
    """The change that tells moves from blocked steps best."""
    levels = np.append(0, np.quantile(changes, np.linspace(0, 0.6, 121)))
    return float(min(levels, key=lambda level: ((changes > level) != moved).sum()))
