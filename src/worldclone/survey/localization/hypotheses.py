"""Choosing among many guesses at a walk's start: cheap looks at all, close looks at the best."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.scene.decoder import SceneDecoder
from worldclone.survey.geometry.odometry import Indices, Mask, Poses
from worldclone.survey.photometric.align import Comparison, Guesses, Sketch

SAME_PLACE = 0.3
"""In steps."""
FIRST_TURN = 0.04
"""Radians, over which the first slope is taken."""
FEWEST_KEPT = 6
ALL_COLUMNS = 1 << 16


class Look(NamedTuple):
    """How closely frames are compared. A blurred look finds a pose from far off."""

    frames: int
    choice: float
    """The share of the frames to choose from: those with most in them."""
    pixels: tuple[int, int]
    """The rows and columns that are drawn."""
    blur: int
    """In those pixels."""
    slack: float
    """A guess is dropped if its error is this many times the best one's."""
    room: int
    """How many guesses are kept, times the frames."""


GLANCE = Look(3, 0.35, (16, 16), 2, 5, 24)
SECOND = Look(4, 0.6, (16, 16), 1, 3.5, 32)
THIRD = Look(6, 1, (16, 32), 1, 3, 16)
CLOSE = Look(6, 1, (64, ALL_COLUMNS), 1, 2.5, 16)
FINISH = CLOSE._replace(frames=24)
UNPOLISHED = (Look(1, 0, (16, 16), 1, 12, 48), SECOND._replace(slack=10))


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
        one, other = Poses.of(first[:, None]), Poses.of(second)
        turns = np.abs(np.exp(1j * one.heading) - np.exp(1j * other.heading))
        return np.abs(one.position - other.position) + self.depth * turns

    def apart(self, table: Floats, distance: float) -> Mask:
        """Which poses are at least `distance` from all earlier ones."""
        return np.tril(self.gaps(table, table) < distance, -1).sum(1) == 0

    def guesses(self, table: Floats, reach: float) -> Guesses:
        """Starts (K, 3) that may be off by `reach` times as much as a stored view."""
        probes = reach * np.diag([self.noise / 2, self.noise / 2, FIRST_TURN])
        return Guesses(table, np.tile(probes, (len(table), 1, 1)), np.zeros(len(table)))


Sketches = dict[tuple[int, int], Sketch]


def sketches_of(scene: SceneDecoder) -> Sketches:
    return {look.pixels: Sketch(scene, *look.pixels) for look in (GLANCE, THIRD, CLOSE)}


class Sieve:
    """The best guesses so far for frames (C, H, W, 3) at `local` poses."""

    def __init__(self, sketches: Sketches, scales: Scales, frames: Tensor, local: Poses) -> None:
        self.sketches, self.scales, self.frames, self.local = sketches, scales, frames, local
        self.contrasts = contrast(frames)
        self.kept = scales.guesses(np.zeros((0, 3)), 1)
        """Best first, by the third look."""
        self._comparisons: dict[Look, Comparison] = {}
        self._tried = np.zeros((0, 3))

    @property
    def error(self) -> float:
        return float(self.kept.errors[0])

    def compare(self, look: Look) -> Comparison:
        if look not in self._comparisons:
            some, sketch = self.telling(look), self.sketches[look.pixels]
            self._comparisons[look] = Comparison(
                sketch, self.frames[some], self.local.at(some), look.blur, self.scales.floor
            )
        return self._comparisons[look]

    def telling(self, look: Look) -> Indices:
        """From each stretch of the walk, the frame with most contrast."""
        count = max(look.frames, round(look.choice * len(self.frames)))
        chosen = np.sort(np.argsort(-self.contrasts, kind="stable")[:count])
        stretches = np.array_split(chosen, min(len(chosen), look.frames))
        return np.array([stretch[self.contrasts[stretch].argmax()] for stretch in stretches])

    def add_known(self, starts: Floats) -> None:
        """Starts (K, 3) that need no polish."""
        errors = self.compare(THIRD).errors(starts)
        self.kept = self.kept.beside(self.scales.guesses(starts, 1 / 3)._replace(errors=errors))

    def add_rough(self, starts: Floats) -> None:
        """A few starts (K, 3) that may be well off. All are polished, except repeats."""
        apart = self.scales.apart(np.concatenate([self._tried, starts]), self.scales.noise / 2)
        starts = starts[apart[len(self._tried) :]]
        self._tried = np.concatenate([self._tried, starts])
        self._add(self.scales.guesses(starts, 1), (GLANCE, SECOND))

    def add_many(self, starts: Floats) -> None:
        """Starts (K, 3) so dense that the right one looks right as it is."""
        apart = self.scales.noise / 2
        guesses = self._new(self.scales.guesses(starts, 1 / 3), apart)
        for look in UNPOLISHED:
            if len(guesses.table):
                errors = self.compare(look).errors(guesses.table)
                guesses = self._hopeful(
                    guesses._replace(errors=errors), look, apart, self._bar(look)
                )
        self._add(guesses, (SECOND,))

    def settle(self) -> None:
        """Polish the kept ones once more: the right one may still be on its way."""
        self.kept = self._hopeful(self.compare(THIRD).polish(self.kept), THIRD)

    def finalists(self) -> Guesses:
        """Best first, by all the frames. Look-alikes differ little, so each must be settled."""
        guesses = self.kept
        for look in (THIRD, CLOSE, CLOSE):
            guesses = self._hopeful(self.compare(look).polish(guesses), look)
            if len(guesses.table) == 1:
                return guesses
        errors = self.compare(FINISH).local_errors(guesses.table)
        return guesses._replace(errors=errors).at(np.argsort(errors, kind="stable"))

    def _add(self, guesses: Guesses, looks: tuple[Look, ...]) -> None:
        for look in looks:
            if len(guesses.table):
                guesses = self.compare(look).polish(guesses)
                guesses = self._new(self._hopeful(guesses, look, bar=self._bar(look)), SAME_PLACE)
        if len(guesses.table):
            self.kept = self._hopeful(self.kept.beside(self.compare(THIRD).polish(guesses)), THIRD)

    def _bar(self, look: Look) -> float:
        """The error of the best guess so far."""
        return self.compare(look).errors(self.kept.table[:1])[0] if len(self.kept.table) else np.inf

    def _hopeful(
        self, guesses: Guesses, look: Look, apart: float = SAME_PLACE, bar: float = np.inf
    ) -> Guesses:
        """Best first, without the hopeless and those that have run into a better one."""
        guesses = guesses.at(np.argsort(guesses.errors, kind="stable"))
        guesses = guesses.at(guesses.errors <= look.slack * min(bar, guesses.errors[0]))
        count = max(FEWEST_KEPT, look.room // min(look.frames, len(self.frames)))
        return guesses.at(np.flatnonzero(self.scales.apart(guesses.table, apart))[:count])

    def _new(self, guesses: Guesses, apart: float) -> Guesses:
        gaps = self.scales.gaps(guesses.table, self.kept.table)
        return guesses.at(gaps.min(1, initial=np.inf) >= apart)


def contrast(frames: Tensor) -> Floats:
    """uint8 (N, H, W, 3) → (N,): each frame's variance, on a scale of -1 to 1."""
    return (frames[:, ::4, ::4] / 127.5).var((1, 2), correction=0).mean(1).cpu().numpy()
