"""Placing the frames that a path does not fit, one by one from those that it does.

Gradients trap a frame one period off in a repeating texture, and the first frames of a clip have no
steps before them to go by. Yet a frame lies within a step of its neighbour, and its heading follows
from the action. That leaves so few places that all can be tried.
"""

from itertools import product

import numpy as np
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.scene.renderer import Preview, with_pitches
from worldclone.survey.geometry.obstacles import keep_out
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2, Mask
from worldclone.survey.localization.smoother import Clip
from worldclone.survey.motion.contact_step import ContactModel

# Lengths are in steps.
SPACING = 0.14
_TICKS = SPACING * np.arange(-8, 9)
GRID = (_TICKS + 1j * _TICKS[:, None]).flatten()
NUDGES = np.array(list(product((0, -1, 1), repeat=3))) * (SPACING / 3, SPACING / 3, 0.03)
"""Of x, y and heading, about each of the best few places."""
FEW = 3
PREDICTED, GUESSED = 0.35, 0.8
"""A place this far from the one expected must fit e times better: going on, and going back."""
FARTHEST = 1.5
"""Times that. No place beyond is tried."""
MOST_TRIED = 15
"""Frames in a row."""


class LocalSearch:
    def __init__(self, preview: Preview, contact_model: ContactModel) -> None:
        self.preview, self.contact_model = preview, contact_model

    def ahead(self, table: Floats, odometry: Odometry) -> Floats:
        """The pose (3,) that follows a clip's first poses (t, 3)."""
        before, last = (SE2.from_array(table[[t]]) for t in (max(0, len(table) - 2), -1))
        inputs = self.contact_model.motion.inputs(odometry).take(np.array([len(table)]))
        return self.contact_model.step(before, last, inputs).to_array()[0]

    def repair(self, table: Floats, fitting: Mask, odometry: Odometry, clip: Clip) -> Floats:
        """A path (C, 3), with its frames placed anew that are not `fitting` (C,)."""
        table, targets, first = table.copy(), self.preview.of(clip.frames), int(fitting.argmax())
        turned = self.contact_model.motion.dead_reckon(odometry).heading
        for t in range(first)[::-1][:MOST_TRIED]:
            last, later = table[t + 1], table[min(t + 2, len(table) - 1)]
            expected = np.append(2 * last[:2] - later[:2], last[2] + turned[t] - turned[t + 1])
            table[t] = self._best(
                table[t], expected, GUESSED, targets[t], clip.pitches[t], clip.usual[t]
            )
        for t in range(first + 1, len(table)):
            if not fitting[t] and fitting[max(0, t - MOST_TRIED) : t].any():
                expected, reach = self.ahead(table[:t], odometry), PREDICTED if t > 1 else GUESSED
                table[t] = self._best(
                    table[t], expected, reach, targets[t], clip.pitches[t], clip.usual[t]
                )
        return table

    def _best(
        self,
        pose: Floats,
        expected: Floats,
        reach: float,
        target: Tensor,
        pitch: Floats,
        usual: float,
    ) -> Floats:
        """(3,): near the `pose` as it was, or near the `expected` one."""
        centre = complex(*expected[:2])
        places = centre + GRID[np.abs(GRID) < FARTHEST * reach]
        places = keep_out(places, self.contact_model.obstacles, self.contact_model.body.radius)
        places = places[np.unique((places * 2 / SPACING).round(), return_index=True)[1]]
        options = np.vstack([pose, SE2(places, np.full(len(places), expected[2])).to_array()])
        for finer in (False, True):
            if finer:
                options = (options[:FEW, None] + NUDGES).reshape(-1, 3)
            drawn = self.preview.draw(self.preview.tensor(with_pitches(options, pitch)))
            misfits = (drawn - target).square().mean((1, 2, 3)).cpu().numpy() / usual
            surprises = np.abs(SE2.from_array(options).position - centre) / reach
            options = options[np.argsort(np.log(misfits + 0.5) + surprises**2, kind="stable")]
        return options[0]
