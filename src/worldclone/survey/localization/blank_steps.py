"""Whether a step that left a blank picture unchanged was made: the map decides."""

import numpy as np

from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2, Complex, Mask

NEAR_STEPS = 1.5


def with_free_steps(
    odometry: Odometry, motions: SE2, doubtful: Mask, start: SE2, visited: Complex
) -> Odometry:
    """Of a clip from `start`, the `doubtful` steps (C,) are made if they end on visited ground."""
    blocked = None
    for step in np.flatnonzero(doubtful):
        if blocked != (step - 1, odometry.actions[step]):
            moved = odometry.moved | (np.arange(len(odometry)) == step)
            trial = Odometry(odometry.actions, moved, odometry.action_count)
            if _surrounded(start.compose(trial.dead_reckon(motions)).position[step], visited):
                odometry = trial
                continue
        blocked = step, odometry.actions[step]
    return odometry


def _surrounded(point: complex, visited: Complex) -> bool:
    """Whether it lies in the convex hull of the visited points near it."""
    arms = visited - point
    angles = np.sort(np.angle(arms[np.abs(arms) < NEAR_STEPS]))
    return len(angles) > 2 and bool(np.diff(angles, append=angles[0] + 2 * np.pi).max() < np.pi)
