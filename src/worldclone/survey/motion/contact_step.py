"""One step of an agent with momentum, by which mapping and localisation predict a pose."""

from typing import NamedTuple

import numpy as np

from worldclone.data.episode import Floats
from worldclone.survey.geometry.obstacles import Obstacles, keep_out
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2, wrap
from worldclone.survey.motion.contact_factors import BodyParams
from worldclone.survey.motion.linear import LinearMotionModel

PARTS = 3
"""Of a step, so that it cannot pass through a thin wall."""


class ContactModel(NamedTuple):
    motion: LinearMotionModel
    obstacles: Obstacles
    body: BodyParams

    def step(self, before: SE2, last: SE2, inputs: SE2) -> SE2:
        """(n,): the poses that follow two others, by the motion model's `inputs`."""
        stride, turn = before.inverse().compose(last)
        free = last.compose(self.motion.predict(SE2(stride, wrap(turn)), inputs))
        place, heading, part = last.position, free.heading, (free.position - last.position) / PARTS
        for _ in range(PARTS):
            end = keep_out(place + part, self.obstacles, self.body.radius)
            push = end - (place + part)
            heading = heading + self.body.yaw_coupling * (part * push.conj()).imag / (
                np.abs(push) + 1e-9
            )
            place = end - self.body.friction * (push != 0) * (end - place)
        return SE2(place, heading)

    def errors(self, odometry: Odometry, poses: SE2) -> Floats:
        """(N, 3): how far each pose is from the one predicted. Zero for a segment's first two."""
        frames = np.arange(len(odometry))
        before, last = (poses.take((frames - back).clip(min=0)) for back in (2, 1))
        predicted = self.step(before, last, self.motion.inputs(odometry))
        return predicted.delta_to(poses) * (odometry.ages > 1)[:, None]
