"""Finding the walker: stored views propose poses, and the decoder judges and polishes them."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.scene.decoder import SceneDecoder, rows_of
from worldclone.survey.polishing import Comparison, Guesses
from worldclone.survey.proposals import propose
from worldclone.survey.walks import Indices, Mask, Poses

MATCHES = 192
"""Shared among the frames of the context."""
WEAK_PROPOSAL = 0.25
"""A share of the best supported one's matches."""
SURE, FITTING = 1.8, 6.0
"""Multiples of the usual error: the search may stop; the pose is probably right."""
# In steps.
SAME_PLACE = 0.3
SETTLED = 0.002
SCANNED = 2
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
        return max(self.plain, self.per_contrast * float(np.median(contrast(frames))))


class Look(NamedTuple):
    """How closely frames are compared. A blurred look finds a pose from far off."""

    frames: int
    rows: int
    blur: float
    """As a share of the frame's width."""
    choice: float
    """The share of the frames to choose from: those with most in them."""


GLANCE = Look(3, 16, 1 / 8, 0.35)
SEARCH = (GLANCE, Look(4, 16, 1 / 16, 0.6), Look(6, 16, 0, 1))
FINISH = Look(24, 32, 0, 1)

Compare = Callable[[Look], Comparison]


class Locator:
    def __init__(self, scene: SceneDecoder, bank: Bank, depth: float, usual: Usual) -> None:
        self.scene, self.bank, self.depth, self.usual = scene, bank, depth, usual
        self.norms = bank.features.square().sum(1)
        self.first_probes = np.diag([bank.noise / 2, bank.noise / 2, 0.04])
        self.views = {
            count: scene.view(rows_of(scene.size[0], count).to(bank.features.device))
            for count in {look.rows for look in (*SEARCH, FINISH)}
        }

    def locate(
        self,
        frames: Tensor,
        features: Tensor,
        local: Poses,
        guess: Poses | None = None,
        rounds: int = 4,
    ) -> tuple[Poses, float]:
        """Frames (C, H, W, 3) at `local` poses → the start (1,) they are counted from, and the
        confidence, which falls if they fit badly or fit another place as well.

        A `guess` at the start that fits well spares the search. `rounds` bounds the last polish.
        """
        _, fresh = np.unique(local.table().round(4), axis=0, return_index=True)
        fresh.sort()
        # Corrections turn about the middle of the walk, where they disturb each other least.
        middle = Poses(local.position[fresh].mean(keepdims=True), np.zeros(1))
        local = middle.inverse().then(local.at(fresh))
        compare = cache(partial(self._comparison, frames[fresh], local))

        usual, found = self.usual.error(frames[fresh]), None
        if guess is not None:
            table = guess.then(middle).table()
            found = Guesses(table, self.first_probes[None] / 10, compare(SEARCH[-1]).errors(table))
        if found is None or found.errors[0] > SURE * usual:
            found = self._search(compare, frames[fresh], features[fresh], local)
        errors = compare(FINISH).errors(found.table) if len(found.table) > 1 else found.errors
        best = found.at(np.argsort(errors)[:1])
        for _ in range(rounds):
            before, best = best, compare(FINISH).polish(best)
            if np.abs((best.table - before.table) * (1, 1, self.depth)).max() < SETTLED:
                break
        rivals = ((errors.min() / errors) ** 12).sum()
        fit = 1 / (1 + (best.errors[0] / (FITTING * usual)) ** 4)
        return Poses.of(best.table).then(middle.inverse()), float(fit / rivals)

    def fits(self, frames: Tensor, poses: Poses) -> bool:
        error = self._comparison(frames, poses, SEARCH[-1]).errors(np.zeros((1, 3)))
        return bool(error[0] < FITTING * self.usual.error(frames))

    def _search(self, compare: Compare, frames: Tensor, features: Tensor, local: Poses) -> Guesses:
        """The best guesses. The search widens for as long as none fits well."""
        sure, glance = SURE * self.usual.error(frames), compare(GLANCE)
        proposals, strong = self._propose(features, local)
        glanced = glance.polish(self._guesses(proposals[strong]))
        found = self._narrow(compare, glanced)
        tried = proposals[strong]
        # Frames of a near wall propose every wall like it, so the last try leaves them out.
        for some in (_telling(frames, FINISH), _telling(frames, GLANCE)):
            if found.errors[0] < sure:
                break
            proposals, _ = self._propose(features[some], local.at(some))
            known, tried = len(tried), np.concatenate([tried, proposals])
            new = tried[known:][_apart(tried, self.depth, self.bank.noise)[known:]]
            if len(new):
                glanced = glanced.beside(glance.polish(self._guesses(new)))
            glanced = self._best(glanced)
            scanned = glance.polish(self._guesses(self._scan(glance, glanced.table[:SCANNED])))
            found = self._best(found.beside(self._narrow(compare, glanced.beside(scanned))))
            glanced = glanced.at(
                np.arange(len(glanced.errors))[min(SCANNED, len(glanced.errors) - 1) :]
            )
        return found

    def _propose(self, features: Tensor, local: Poses) -> tuple[Floats, Mask]:
        """Starts (K, 3), and which of them many matches support."""
        some = np.linspace(len(features) - 1, 0, min(len(features), 32)).astype(int)
        distances = torch.addmm(self.norms, features[some], self.bank.features.T, alpha=-2)
        count = min(MATCHES // len(some), 64, distances.shape[1])
        nearest = distances.topk(count, largest=False).indices.cpu().numpy()
        own, other = local.at(np.repeat(some, count)), Poses.of(self.bank.poses[nearest.flatten()])
        position, heading, support = propose(*own, *other, 2 * self.bank.noise)
        return Poses(position, heading).table(), support >= WEAK_PROPOSAL * support[0]

    def _scan(self, comparison: Comparison, best: Floats) -> Floats:
        """Better starts (K, 3) about some (n, 3), and farther along the wall beside each.

        Stored views cannot tell one stretch of a long wall from the next, and a repeating
        texture traps the polishing.
        """
        poses = Poses.of(best).then(comparison.local.at(slice(1))).table()
        _, _, hits = self.scene.cast(torch.from_numpy(poses).to(comparison.target), comparison.view)
        normals = hits.normals[torch.arange(len(best)), hits.depths.argmin(1)].cpu().numpy()
        shifts = np.outer(normals @ np.array([1j, -1]), SCAN * self.bank.noise)
        starts = (
            best[:, None] + np.stack([shifts.real, shifts.imag, 0 * shifts.real], -1)
        ).reshape(-1, 3)
        order = np.argsort(comparison.errors(starts), kind="stable")[: len(starts) // 4]
        return starts[order[_apart(starts[order], self.depth, 0.8 * self.bank.noise)][:8]]

    def _narrow(self, compare: Compare, guesses: Guesses) -> Guesses:
        for look in SEARCH[1:]:
            guesses = compare(look).polish(self._best(guesses))
        return self._best(guesses)

    def _best(self, guesses: Guesses) -> Guesses:
        """Best first, without the hopeless and those that have run into a better one."""
        guesses = guesses.at(np.argsort(guesses.errors, kind="stable"))
        hopeful = _apart(guesses.table, self.depth, SAME_PLACE) & (
            guesses.errors < 4 * guesses.errors[0]
        )
        return guesses.at(np.flatnonzero(hopeful)[:6])

    def _guesses(self, table: Floats) -> Guesses:
        return Guesses(table, np.tile(self.first_probes, (len(table), 1, 1)), np.zeros(len(table)))

    def _comparison(self, frames: Tensor, local: Poses, look: Look) -> Comparison:
        some = _telling(frames, look)
        blur = round(look.blur * self.scene.size[1])
        view, floor = self.views[look.rows], self.usual.plain / 3
        return Comparison(self.scene, view, frames[some], local.at(some), blur, floor)


def contrast(frames: Tensor) -> Floats:
    """uint8 (N, H, W, 3) → (N,): each frame's variance, on a scale of -1 to 1."""
    return (frames[:, ::4, ::4] / 127.5).var((1, 2), correction=0).mean(1).cpu().numpy()


def _apart(table: Floats, depth: float, distance: float) -> Mask:
    """Which poses are at least `distance` from all earlier ones."""
    position, heading = Poses.of(table)
    facing = depth * np.exp(1j * heading)
    gaps = np.abs(position - position[:, None]) + np.abs(facing - facing[:, None])
    return ~np.tril(gaps < distance, -1).any(1)


def _telling(frames: Tensor, look: Look) -> Indices:
    """From each stretch of the walk, the frame with most contrast."""
    contrasts = contrast(frames)
    count = max(look.frames, round(look.choice * len(frames)))
    chosen = np.sort(np.argsort(-contrasts, kind="stable")[:count])
    stretches = np.array_split(chosen, min(len(chosen), look.frames))
    return np.array([stretch[contrasts[stretch].argmax()] for stretch in stretches])
