"""The oracle's poses: the true ones, in the survey's units. No other method reads them."""

import numpy as np

from worldclone.data.episode import Floats
from worldclone.survey.frontend.frames import Footage
from worldclone.survey.frontend.image_motion import Flow
from worldclone.survey.frontend.retrieval import match_frames
from worldclone.survey.geometry.odometry import Poses, Walks
from worldclone.survey.initialization.initializer import (
    Discovery,
    NoSurvey,
    fit_features,
    guess_camera,
    match_noise,
)
from worldclone.survey.motion.calibration import main_action
from worldclone.survey.motion.linear import Inertia

FIXED = 0.02
"""Steps are fixed if, on average, they differ from their action's by less than this many steps."""


def true_poses(footage: Footage, table: Floats, action_count: int) -> Discovery:
    """What `discover` would find if it made no error."""
    changed = (table != np.roll(table, 1, 0)).any(1)
    walks = Walks(footage.actions, changed & (footage.actions >= 0), action_count)
    if not (walks.moved & (table[:, :2] != np.roll(table[:, :2], 1, 0)).any(1)).any():
        raise NoSurvey("the poses never move")
    flow = Flow(footage.small, walks)
    rough = flow.turns()
    # Data sets differ in which way y and the heading run. Turning left must shift the picture
    # right, and an action must be the same motion at every heading.
    turn_sign = 1 if _motions(walks, Poses.of(table)).heading @ rough >= 0 else -1
    options = [Poses.of(table * (1, y_sign, turn_sign)) for y_sign in (1, -1)]
    poses = max(options, key=lambda poses: np.abs(_motions(walks, poses).position).sum())
    motions = _motions(walks, poses)
    unit = motions.position[main_action(walks, motions)]
    poses = Poses(poses.position / abs(unit), poses.heading + np.angle(unit))
    motions = Poses(np.round(motions.position / unit, 9), motions.heading)

    features = fit_features(footage.small, walks, rough)
    matches = match_frames(features(footage.small), walks)
    stillness = _stillness(footage.changes[walks.actions >= 0], walks.moved[walks.actions >= 0])
    inertia, misses = None, poses.steps().gap_to(motions.at(walks.actions))[walks.moved]
    if np.linalg.norm(misses, axis=1).mean() > FIXED:
        flow, walks = Flow(footage.small, walks.at_full_speed()), walks.unrefused()
        unit = Inertia.of_exact(walks, poses).gauge(walks).unit
        poses = Poses(poses.position / unit, poses.heading)
        inertia = Inertia.of_exact(walks, poses)
        motions = inertia.steady()
    found = poses, np.ones(len(walks.starts), bool), motions, stillness, match_noise(poses, matches)
    return Discovery(walks, *found, features, *guess_camera(flow, motions), inertia)


def _motions(walks: Walks, poses: Poses) -> Poses:
    """(A,) the mean motion of each action, where it took place."""
    sums = np.zeros((walks.action_count, 3))
    np.add.at(sums, walks.actions[walks.moved], poses.steps().table()[walks.moved])
    return Poses.of(sums / walks.uses.clip(min=1)[:, None])


def _stillness(changes: Floats, moved: np.ndarray) -> float:
    """The change that tells moves from refusals best."""
    levels = np.append(0, np.quantile(changes, np.linspace(0, 0.6, 121)))
    return float(min(levels, key=lambda level: ((changes > level) != moved).sum()))
