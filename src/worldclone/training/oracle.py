"""The oracle's poses: the true ones, in the survey's units. No other method reads them."""

import numpy as np

from worldclone.data.episode import Floats
from worldclone.survey.calibration import Calibration, main_action
from worldclone.survey.discovery import Discovery, NoSurvey, fit_features, guess_camera
from worldclone.survey.flow import Flow
from worldclone.survey.matching import match_frames
from worldclone.survey.walks import Poses, Walks, wrap
from worldclone.training.footage import Footage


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
    first, second = match_frames(features(footage.small), walks).T
    gaps = np.abs(poses.position[first] - poses.position[second])
    noise = float(np.clip(np.quantile(gaps, 0.25), 0.3, 1.5)) if len(gaps) else 1.0
    camera = guess_camera(flow, Calibration(motions, 1.0, noise))
    placed = np.ones(len(walks.starts), bool)
    stillness = _stillness(footage.changes[walks.actions >= 0], walks.moved[walks.actions >= 0])
    return Discovery(walks, poses, placed, motions, stillness, noise, features, *camera)


def _motions(walks: Walks, poses: Poses) -> Poses:
    """(A,) the mean motion of each action, where it took place."""
    steps = np.flatnonzero(walks.moved)
    each = poses.at(steps - 1).inverse().then(poses.at(steps))
    table = np.column_stack([each.position.real, each.position.imag, wrap(each.heading)])
    sums = np.zeros((walks.action_count, 3))
    np.add.at(sums, walks.actions[steps], table)
    return Poses.of(sums / walks.uses.clip(min=1)[:, None])


def _stillness(changes: Floats, moved: np.ndarray) -> float:
    """The change that tells moves from refusals best."""
    levels = np.append(0, np.quantile(changes, np.linspace(0, 0.6, 121)))
    return float(min(levels, key=lambda level: ((changes > level) != moved).sum()))
