"""A coarse-to-fine pool of hypotheses for where a rigid clip starts."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.scene.renderer import Preview, Renderer
from worldclone.survey.geometry.se2 import SE2, Indices, Mask
from worldclone.survey.localization.database import contrast
from worldclone.survey.photometric.align import Hypotheses, PhotometricCost

SAME_PLACE = 0.3
"""In steps."""
FIRST_TURN = 0.04
"""Radians, over which the first Jacobian is taken."""
FEWEST_KEPT = 6
ALL_COLUMNS = 1 << 16


class PyramidLevel(NamedTuple):
    """How closely frames are compared. A blurred level finds a pose from far off."""

    frames: int
    choice: float
    """The share of the frames to choose from: those with most in them."""
    pixels: tuple[int, int]
    """The rows and columns that are drawn."""
    blur: int
    """In those pixels."""
    slack: float
    """A hypothesis is dropped if its error is this many times the best one's."""
    room: int
    """How many hypotheses are kept, times the frames."""


BLURRED = PyramidLevel(3, 0.35, (16, 16), 2, 5, 24)
COARSE = PyramidLevel(4, 0.6, (16, 16), 1, 3.5, 32)
MEDIUM = PyramidLevel(6, 1, (16, 32), 1, 3, 16)
FINE = PyramidLevel(6, 1, (64, ALL_COLUMNS), 1, 2.5, 16)
FINAL = FINE._replace(frames=24)
UNALIGNED = (PyramidLevel(1, 0, (16, 16), 1, 12, 48), COARSE._replace(slack=10))


class Scales(NamedTuple):
    """What counts as near on one map."""

    noise: float
    """The usual distance between two views that look alike, in steps."""
    depth: float
    """The usual distance to what is in view, in steps."""
    floor: float
    """A squared error too small to tell poses apart."""

    def gaps(self, first: Floats, second: Floats) -> Floats:
        """(K, 3), (M, 3) → (K, M) in steps. A turn counts by how far it moves what is in view."""
        one, other = SE2.from_array(first[:, None]), SE2.from_array(second)
        turns = np.abs(np.exp(1j * one.heading) - np.exp(1j * other.heading))
        return np.abs(one.position - other.position) + self.depth * turns

    def apart(self, table: Floats, distance: float) -> Mask:
        """Which poses are at least `distance` from all earlier ones."""
        return np.tril(self.gaps(table, table) < distance, -1).sum(1) == 0

    def hypotheses(self, table: Floats, reach: float) -> Hypotheses:
        """Starts (K, 3) that may be off by `reach` times as much as a keyframe."""
        deltas = reach * np.diag([self.noise / 2, self.noise / 2, FIRST_TURN])
        return Hypotheses(table, np.tile(deltas, (len(table), 1, 1)), np.zeros(len(table)))


Pyramid = dict[tuple[int, int], Preview]


def pyramid_of(renderer: Renderer) -> Pyramid:
    return {level.pixels: renderer.preview(*level.pixels) for level in (BLURRED, MEDIUM, FINE)}


class HypothesisPool:
    """The best hypotheses so far for frames (C, H, W, 3) at `local` poses and `pitches`."""

    def __init__(
        self, pyramid: Pyramid, scales: Scales, frames: Tensor, local: SE2, pitches: Floats
    ) -> None:
        self.pyramid, self.scales, self.frames, self.local = pyramid, scales, frames, local
        self.pitches, self.contrasts = pitches, contrast(frames)
        self.kept = scales.hypotheses(np.zeros((0, 3)), 1)
        """Best first, by level `MEDIUM`."""
        self._costs: dict[PyramidLevel, PhotometricCost] = {}
        self._tried = np.zeros((0, 3))

    @property
    def error(self) -> float:
        return float(self.kept.errors[0])

    def cost(self, level: PyramidLevel) -> PhotometricCost:
        if level not in self._costs:
            some, preview = self.informative(level), self.pyramid[level.pixels]
            self._costs[level] = PhotometricCost(
                preview,
                self.frames[some],
                self.local.take(some),
                self.pitches[some],
                level.blur,
                self.scales.floor,
            )
        return self._costs[level]

    def informative(self, level: PyramidLevel) -> Indices:
        """From each stretch of the clip, the frame with most contrast."""
        count = max(level.frames, round(level.choice * len(self.frames)))
        chosen = np.sort(np.argsort(-self.contrasts, kind="stable")[:count])
        stretches = np.array_split(chosen, min(len(chosen), level.frames))
        return np.array([stretch[self.contrasts[stretch].argmax()] for stretch in stretches])

    def add_known(self, starts: Floats) -> None:
        """Starts (K, 3) that need no alignment."""
        errors = self.cost(MEDIUM).errors(starts)
        self.kept = self.kept.concatenate(
            self.scales.hypotheses(starts, 1 / 3)._replace(errors=errors)
        )

    def add_rough(self, starts: Floats) -> None:
        """A few starts (K, 3) that may be well off. All are aligned, except repeats."""
        apart = self.scales.apart(np.concatenate([self._tried, starts]), self.scales.noise / 2)
        starts = starts[apart[len(self._tried) :]]
        self._tried = np.concatenate([self._tried, starts])
        self._add(self.scales.hypotheses(starts, 1), (BLURRED, COARSE))

    def add_many(self, starts: Floats) -> None:
        """Starts (K, 3) so dense that the right one looks right as it is."""
        apart = self.scales.noise / 2
        hypotheses = self._new(self.scales.hypotheses(starts, 1 / 3), apart)
        for level in UNALIGNED:
            if len(hypotheses.table):
                errors = self.cost(level).errors(hypotheses.table)
                hypotheses = self._prune(
                    hypotheses._replace(errors=errors), level, apart, self._bar(level)
                )
        self._add(hypotheses, (COARSE,))

    def refine(self) -> None:
        """Align the kept ones once more: the right one may still be on its way."""
        self.kept = self._prune(self.cost(MEDIUM).align(self.kept), MEDIUM)

    def finalists(self) -> Hypotheses:
        """Best first, by all the frames. Look-alikes differ little, so each must be settled."""
        hypotheses = self.kept
        for level in (MEDIUM, FINE, FINE):
            hypotheses = self._prune(self.cost(level).align(hypotheses), level)
            if len(hypotheses.table) == 1:
                return hypotheses
        errors = self.cost(FINAL).local_errors(hypotheses.table)
        return hypotheses._replace(errors=errors).take(np.argsort(errors, kind="stable"))

    def _add(self, hypotheses: Hypotheses, levels: tuple[PyramidLevel, ...]) -> None:
        for level in levels:
            if len(hypotheses.table):
                hypotheses = self.cost(level).align(hypotheses)
                hypotheses = self._new(
                    self._prune(hypotheses, level, bar=self._bar(level)), SAME_PLACE
                )
        if len(hypotheses.table):
            self.kept = self._prune(
                self.kept.concatenate(self.cost(MEDIUM).align(hypotheses)), MEDIUM
            )

    def _bar(self, level: PyramidLevel) -> float:
        """The error of the best hypothesis so far."""
        return self.cost(level).errors(self.kept.table[:1])[0] if len(self.kept.table) else np.inf

    def _prune(
        self,
        hypotheses: Hypotheses,
        level: PyramidLevel,
        apart: float = SAME_PLACE,
        bar: float = np.inf,
    ) -> Hypotheses:
        """Best first, without the hopeless and those that have run into a better one."""
        hypotheses = hypotheses.take(np.argsort(hypotheses.errors, kind="stable"))
        hypotheses = hypotheses.take(
            hypotheses.errors <= level.slack * min(bar, hypotheses.errors[0])
        )
        count = max(FEWEST_KEPT, level.room // min(level.frames, len(self.frames)))
        return hypotheses.take(np.flatnonzero(self.scales.apart(hypotheses.table, apart))[:count])

    def _new(self, hypotheses: Hypotheses, apart: float) -> Hypotheses:
        gaps = self.scales.gaps(hypotheses.table, self.kept.table)
        return hypotheses.take(gaps.min(1, initial=np.inf) >= apart)
