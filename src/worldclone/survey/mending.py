"""Placing the frames that a path does not fit, one by one from those that it does.

Gradients trap a frame one period off in a repeating texture, and the first frames of a clip have no
steps before them to go by. Yet a frame lies within a step of its neighbour, and its heading follows
from the action. That leaves so few places that all can be tried.
"""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.survey.contacts import keep_out
from worldclone.survey.polishing import Sketch
from worldclone.survey.walks import Complex, Indices, Mask, Poses

# Lengths are in steps.
SPACING = 0.14
_TICKS = SPACING * np.arange(-8, 9)
_SQUARE = (_TICKS + 1j * _TICKS[:, None]).flatten()
DISC = _SQUARE[np.abs(_SQUARE) < 1.15]
NUDGES = np.array(list(product((0, -1, 1), repeat=3))) * (SPACING / 3, SPACING / 3, 0.03)
"""Of x, y and heading, about each of the best few places."""
FEW = 3
SURPRISE = 0.8
"""A place this far from where the walker's speed leads must fit e times better."""
HOPELESS = 15
"""Times the usual error. No frame is placed from one that fits worse."""
MOST_TRIED = 8
"""Frames in a row."""


class Mender:
    def __init__(self, sketch: Sketch, walls: tuple[Complex, Indices], radius: float) -> None:
        self.sketch, self.walls, self.radius = sketch, walls, radius

    def mend(
        self, path: Poses, fitting: Mask, turned: Floats, frames: Tensor, usual: Floats
    ) -> Poses:
        """All (C,). `turned` is the heading that the actions alone give, and `usual` the error that
        each frame should have."""
        table, targets, known = path.table(), self.sketch.of(frames), fitting.copy()
        for way in (1, -1):
            tried = 0
            for t in range(len(table))[::way][1:]:
                tried = 0 if fitting[t - way] else tried + 1
                if known[t] or not known[t - way] or tried >= MOST_TRIED:
                    continue
                last = complex(*table[t - way, :2])
                earlier = complex(*table[np.clip(t - 2 * way, 0, len(table) - 1), :2])
                heading = table[t - way, 2] + turned[t] - turned[t - way]
                places = keep_out(last + DISC, self.walls, self.radius)
                places = places[np.unique((places * 2 / SPACING).round(), return_index=True)[1]]
                options = np.vstack([table[t], Poses(places, heading + 0 * places.real).table()])
                table[t], misfit = self._best(options, 2 * last - earlier, targets[t], usual[t])
                known[t] = misfit < HOPELESS
        return Poses.of(table)

    def _best(
        self, options: Floats, expected: complex, target: Tensor, usual: float
    ) -> tuple[Floats, float]:
        """The best pose near any of the options (n, 3), and its error over the usual."""
        for finer in (False, True):
            if finer:
                options = (options[:FEW, None] + NUDGES).reshape(-1, 3)
            drawn = self.sketch.draw(torch.from_numpy(options).to(target))
            misfits = (drawn - target).square().mean((1, 2, 3)).cpu().numpy() / usual
            surprises = np.abs(Poses.of(options).position - expected) / SURPRISE
            order = np.argsort(np.log(misfits + 0.5) + surprises**2, kind="stable")
            options, misfits = options[order], misfits[order]
        return options[0], float(misfits[0])
