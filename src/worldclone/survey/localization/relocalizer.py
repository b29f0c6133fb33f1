"""Finding the walker: stored views and the walls propose poses, and the decoder judges them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.scene.decoder import SceneDecoder
from worldclone.survey.geometry.odometry import Complex, Mask, Poses
from worldclone.survey.geometry.ransac import propose
from worldclone.survey.localization.aliases import Twins
from worldclone.survey.localization.hypotheses import (
    CLOSE,
    FINISH,
    GLANCE,
    SAME_PLACE,
    SECOND,
    Scales,
    Sieve,
    contrast,
    sketches_of,
)
from worldclone.survey.localization.template_search import Facades
from worldclone.survey.photometric.align import Guesses

MATCHES = 192
"""Shared among the frames of the context."""
LONE_MATCHES = 48
"""Of those, how many are each tried as a start if their agreement leads nowhere."""
WEAK_PROPOSAL = 0.25
"""A share of the best supported one's matches."""
SURE, FITTING = 1.8, 6.0
"""Multiples of the usual error: the search need not widen; the pose is probably right."""
SHARPNESS = 6
"""A place is less likely by this power of its error."""
LAST_UPDATES = 8
SLOPES_HOLD = 0.015
"""After a move of fewer steps, another round of polish would end at the same pose."""
CLOSE_UP = 0.4
"""Up to this share of the usual depth, a wall is known by its pattern."""
CLOSE_UP_SPAN = 12
"""The most that the farthest close-up may exceed the nearest. Near walls take long to draw."""
PATTERN_MATCHES = 64
SCAN = np.append(
    np.linspace(-7, 7, 43),
    np.linspace(-2.5, 2.5, 11)
    + 1j * np.array([[-2], [-1.5], [-1], [-0.5], [0.5], [1], [1.5], [2]]),
)
"""Offsets along and across a wall, as multiples of the bank's noise."""


class Bank(NamedTuple):
    features: Tensor  # (n, D)
    poses: Floats  # (n, 3)
    noise: float
    """The usual distance between two views that look alike, in steps."""


class Usual(NamedTuple):
    """The decoder's median squared error on training frames."""

    plain: float
    per_contrast: float
    """As a share of the frame's own variance: a busy picture is harder to draw."""

    def error(self, frames: Tensor) -> float:
        return float(np.median(self.errors(frames)))

    def errors(self, frames: Tensor) -> Floats:
        return np.maximum(self.plain, self.per_contrast * contrast(frames))


def confidence(errors: Floats, misfit: float) -> Floats:
    """Of rival places, best first. `misfit` is the best one's error over the usual."""
    weights = (errors[0] / errors) ** SHARPNESS
    return weights / weights.sum() / (1 + (misfit / FITTING) ** 4)


class Locator:
    def __init__(self, scene: SceneDecoder, bank: Bank, depth: float, usual: Usual) -> None:
        self.scene, self.bank, self.usual = scene, bank, usual
        self.scales = Scales(bank.noise, depth, usual.plain / 3)
        self.norms = bank.features.square().sum(1)
        self.sketches, self.twins = sketches_of(scene), Twins(scene, bank.noise / 3)

    @cached_property
    def facades(self) -> Facades:
        ranges, _ = self._walls(Poses.of(self.bank.poses[:: 1 + len(self.bank.poses) // 2048]))
        farthest = CLOSE_UP * self.scales.depth
        nearest = max(float(np.quantile(ranges, 0.005)), farthest / CLOSE_UP_SPAN)
        return Facades(self.scene, nearest, farthest)

    def locate(
        self,
        frames: Tensor,
        features: Tensor,
        local: Poses,
        guess: Poses | None = None,
        rounds: int = 4,
    ) -> tuple[Poses, Floats]:
        """Frames (C, H, W, 3) at `local` poses → the starts (K,) that they may be counted from,
        best first, and the confidence in each. It falls if they fit badly or fit elsewhere too.

        A `guess` at the start that fits well spares the search. `rounds` bounds the last polish.
        """
        _, fresh = np.unique(local.table().round(4), axis=0, return_index=True)
        fresh.sort()
        # Corrections turn about the middle of the walk, where they disturb each other least.
        middle = Poses(local.position[fresh].mean(keepdims=True), np.zeros(1))
        local = middle.inverse().then(local.at(fresh))
        sieve = Sieve(self.sketches, self.scales, frames[fresh], local)

        usual, found = self.usual.error(sieve.frames), None
        if guess is not None:
            found = self.scales.guesses(guess.then(middle).table(), 0.1)
            found = found._replace(errors=sieve.compare(CLOSE).errors(found.table))
        if found is None or found.errors[0] > SURE * usual:
            found = self._search(sieve, features[fresh], usual)
        best = found.at(slice(1))
        for _ in range(rounds):
            before, best = best, sieve.compare(FINISH).polish(best, LAST_UPDATES)
            if self.scales.gaps(best.table, before.table).item() < SLOPES_HOLD:
                break
        starts = Poses.of(np.concatenate([best.table, found.table[1:]]))
        return starts.then(middle.inverse()), confidence(found.errors, best.errors[0] / usual)

    def look_alikes(self, frames: Tensor, poses: Poses) -> Poses:
        """(K,): the rigid motions that carry these frames' poses to places that show the like."""
        middle = Poses(poses.position.mean(keepdims=True), np.zeros(1))
        sieve = Sieve(self.sketches, self.scales, frames, middle.inverse().then(poses))
        sieve.add_known(middle.table())
        sieve.add_many(self.twins.of(middle.table()[0], sieve.compare(SECOND)))
        others = self.scales.gaps(sieve.kept.table, middle.table())[:, 0] > SAME_PLACE
        return Poses.of(sieve.kept.table[others]).then(middle.inverse())

    def fits(self, frames: Tensor, poses: Poses) -> bool:
        comparison = Sieve(self.sketches, self.scales, frames, poses).compare(CLOSE)
        return bool(comparison.errors(np.zeros((1, 3)))[0] < FITTING * self.usual.error(frames))

    def _search(self, sieve: Sieve, features: Tensor, usual: float) -> Guesses:
        """The search widens while nothing fits well, and always ends with the look-alikes."""
        local = sieve.local
        proposals, strong = self._propose(features, local)
        sieve.add_rough(proposals[strong])
        if sieve.error > SURE * usual:
            sieve.settle()
        if sieve.error > SURE * usual:
            # Frames of a near wall propose every wall like it, so the last try leaves them out.
            tries = sieve.telling(FINISH), sieve.telling(GLANCE)
            sieve.add_rough(
                np.concatenate([self._propose(features[x], local.at(x))[0] for x in tries])
            )
        # The more frames there are, the less likely a wrong place fits them all fairly well.
        fair = min(SURE * np.sqrt(len(features)), FITTING) * usual
        if sieve.error > fair:
            some = sieve.telling(GLANCE)
            own, other = self._matches(features[some], local.at(some), LONE_MATCHES // len(some))
            sieve.add_rough(other.then(own.inverse()).table())
            sieve.settle()
        if sieve.error > fair:
            self._scan(sieve)

        ranges, _ = self._walls(Poses.of(sieve.kept.table[:1]).then(local))
        nearest, lost = ranges.argmin(0, keepdims=True), sieve.error > FITTING * usual
        if (ranges.min() if lost else ranges.max()) < CLOSE_UP * self.scales.depth:
            views = Poses.of(self.facades.propose(sieve.frames[nearest[0]], PATTERN_MATCHES))
            sieve.add_many(views.then(local.at(nearest).inverse()).table())
        sieve.add_many(self.twins.of(sieve.kept.table[0], sieve.compare(SECOND)))
        if sieve.error > FITTING * usual:
            self._scan(sieve)
        return sieve.finalists()

    def _scan(self, sieve: Sieve) -> None:
        """Try about the best guess, and farther along the wall beside it: a repeating texture traps
        the polishing near the true pose."""
        best = sieve.kept.table[:1]
        _, normal = self._walls(Poses.of(best).then(sieve.compare(GLANCE).local.at(slice(1))))
        shifts = Poses(1j * normal * SCAN * self.bank.noise, np.zeros(len(SCAN)))
        sieve.add_many(best + shifts.table())

    def _propose(self, features: Tensor, local: Poses) -> tuple[Floats, Mask]:
        """Starts (K, 3), and which of them many matches support."""
        some = np.linspace(len(features) - 1, 0, min(len(features), 32)).astype(int)
        own, other = self._matches(features[some], local.at(some), min(MATCHES // len(some), 64))
        position, heading, support = propose(*own, *other, 2 * self.bank.noise)
        return Poses(position, heading).table(), support >= WEAK_PROPOSAL * support[0]

    def _matches(self, features: Tensor, local: Poses, count: int) -> tuple[Poses, Poses]:
        """Each frame's pose `count` times, and those of the stored views most like it."""
        distances = torch.addmm(self.norms, features, self.bank.features.T, alpha=-2)
        nearest = distances.topk(min(count, len(self.norms)), largest=False).indices.cpu().numpy()
        frames = np.arange(len(nearest)).repeat(nearest.shape[1])
        return local.at(frames), Poses.of(self.bank.poses[nearest.flatten()])

    def _walls(self, poses: Poses) -> tuple[Floats, Complex]:
        """The distance to the wall straight ahead of each pose, and the nearest one's normal."""
        table = torch.from_numpy(poses.table()).to(self.norms)
        _, _, hits = self.scene.cast(table, self.sketches[GLANCE.pixels].view)
        ranges = hits.depths[:, hits.depths.shape[1] // 2] * self.scene.reach
        normals = hits.normals[torch.arange(len(table)), hits.depths.argmin(1)]
        return ranges.cpu().numpy(), normals.cpu().numpy() @ np.array([1, 1j])
