"""One step of a walker with momentum, as the survey foresees it before any network is trained."""

from typing import NamedTuple

import numpy as np

from worldclone.data.episode import Floats
from worldclone.survey.geometry.odometry import Indices, Poses, Walks, wrap
from worldclone.survey.motion.contact_factors import Body, Corners, keep_out
from worldclone.survey.motion.linear import Inertia, histories

PARTS = 3
"""Of a step, so that it cannot pass through a thin wall."""


class Physics(NamedTuple):
    inertia: Inertia
    walls: Corners
    body: Body

    def step(self, before: Poses, last: Poses, history: Indices) -> Poses:
        """(n,): the poses that follow two others."""
        stride, turn = before.inverse().then(last)
        free = last.then(self.inertia.following(Poses(stride, wrap(turn)), history))
        place, heading, part = last.position, free.heading, (free.position - last.position) / PARTS
        for _ in range(PARTS):
            end = keep_out(place + part, self.walls, self.body.radius)
            push = end - (place + part)
            heading = heading + self.body.twist * (part * push.conj()).imag / (np.abs(push) + 1e-9)
            place = end - self.body.grip * (push != 0) * (end - place)
        return Poses(place, heading)

    def errors(self, walks: Walks, poses: Poses, steps: int = 1) -> Floats:
        """(N, 3): how far each pose is from the one foreseen so many `steps` before. It is zero
        where the leg is too young for that."""
        frames, history = np.arange(len(walks)), histories(walks)
        before, last = (poses.at((frames - steps - back).clip(min=0)) for back in (1, 0))
        for back in range(steps)[::-1]:
            before, last = last, self.step(before, last, history[(frames - back).clip(min=0)])
        return last.gap_to(poses) * (frames - walks.starts[walks.leg] > steps)[:, None]
