"""A first guess at the camera, from how the actions move the picture."""

import numpy as np

from worldclone.survey.frontend.image_motion import ImageMotion
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.motion.calibration import main_action


def guess_camera(flow: ImageMotion, motions: SE2) -> tuple[float, float]:
    """tan(half the field of view), and the yaw from the agent's heading to the camera."""
    steps, turns = motions
    turning = int(np.argmax(np.abs(turns) * flow.odometry.uses / (1 + np.abs(steps))))
    tan_half_fov = flow.tan_half_fov(turning, turns[turning])
    main = main_action(flow.odometry, motions)
    return tan_half_fov, float(np.angle(steps[main])) - flow.bearing(
        main, turns[main], tan_half_fov
    )
