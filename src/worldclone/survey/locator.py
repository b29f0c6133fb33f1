"""Finding the walker: stored views propose poses, and the decoder judges and polishes them."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.scene.decoder import SceneDecoder, rows_of
from worldclone.survey.placement import TOLERANCE
from worldclone.survey.polishing import Comparison, Guesses
from worldclone.survey.proposals import propose
from worldclone.survey.walks import Indices, Poses

MATCHES = 192
"""Shared among the frames of the context."""
WEAK_PROPOSAL = 0.3
"""A share of the best supported one's matches."""
SURE, FITTING = 2.2, 6.0
"""Multiples of the usual error: the search may stop; the pose is probably right."""
# In steps.
SAME_PLACE = 0.3
SETTLED = 0.01
SLIDE = np.linspace(-7, 7, 57)


class Bank(NamedTuple):
    features: Tensor  # (n, D)
    poses: Floats  # (n, 3)
    noise: float
    """The usual distance between two views that look alike, in steps."""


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
    def __init__(self, scene: SceneDecoder, bank: Bank, depth: float, usual_error: float) -> None:
        self.scene, self.bank, self.depth, self.usual_error = scene, bank, depth, usual_error
        self.norms = bank.features.square().sum(1)
        self.first_probes = np.diag([bank.noise / 2, bank.noise / 2, 0.04])
        self.views = {
            count: scene.view(rows_of(scene.size[0], count).to(bank.features.device))
            for count in {look.rows for look in (*SEARCH, FINISH)}
        }

    def locate(self, frames: Tensor, features: Tensor, local: Poses) -> tuple[Poses, float]:
        """Frames (C, H, W, 3) at `local` poses → the start (1,) they are counted from, and the
        confidence, which falls if they fit badly or fit another place as well."""
        _, fresh = np.unique(local.table().round(4), axis=0, return_index=True)
        fresh.sort()
        # Corrections turn about the middle of the walk, where they disturb each other least.
        middle = Poses(local.position[fresh].mean(keepdims=True), np.zeros(1))
        local = middle.inverse().then(local.at(fresh))
        compare = cache(partial(self._comparison, frames[fresh], local))

        proposals, strong = self._propose(features[fresh], local)
        glanced = compare(GLANCE).polish(self._guesses(proposals[strong]))
        found = self._narrow(compare, glanced)
        if found.errors[0] > SURE * self.usual_error:
            more = np.concatenate([proposals[~strong], self._slide(compare(GLANCE), glanced)])
            found = found.beside(self._narrow(compare, compare(GLANCE).polish(self._guesses(more))))
            found = self._best(found)
        errors = compare(FINISH).errors(found.table) if len(found.table) > 1 else found.errors
        best = found.at(np.argsort(errors)[:1])
        for _ in range(3):
            before, best = best, compare(FINISH).polish(best)
            if np.abs((best.table - before.table) * (1, 1, self.depth)).max() < SETTLED:
                break
        rivals = ((errors.min() / errors) ** 12).sum()
        fit = 1 / (1 + (best.errors[0] / (FITTING * self.usual_error)) ** 4)
        return Poses.of(best.table).then(middle.inverse()), float(fit / rivals)

    def fits(self, frames: Tensor, poses: Poses) -> bool:
        error = self._comparison(frames, poses, SEARCH[-1]).errors(np.zeros((1, 3)))
        return bool(error[0] < FITTING * self.usual_error)

    def _propose(self, features: Tensor, local: Poses) -> tuple[Floats, np.ndarray]:
        """Starts (K, 3), and which of them many matches support."""
        some = np.linspace(len(features) - 1, 0, min(len(features), 32)).astype(int)
        distances = torch.addmm(self.norms, features[some], self.bank.features.T, alpha=-2)
        count = min(MATCHES // len(some), 32, distances.shape[1])
        nearest = distances.topk(count, largest=False).indices.cpu().numpy()
        own, other = local.at(np.repeat(some, count)), Poses.of(self.bank.poses[nearest.flatten()])
        position, heading, support = propose(*own, *other, TOLERANCE * self.bank.noise / 2)
        return Poses(position, heading).table(), support >= WEAK_PROPOSAL * support[0]

    def _slide(self, comparison: Comparison, guesses: Guesses) -> Floats:
        """Better starts (K, 3) along the walls beside the best guesses. Stored views cannot tell
        one stretch of a long wall from the next, and its texture traps the polishing."""
        best = self._best(guesses).table[:2]
        poses = Poses.of(best).then(comparison.local.at(slice(1))).table()
        _, _, hits = self.scene.cast(torch.from_numpy(poses).to(comparison.target), comparison.view)
        normals = hits.normals[torch.arange(len(best)), hits.depths.argmin(1)].cpu().numpy()
        along = np.column_stack([-normals[:, 1], normals[:, 0], np.zeros(len(best))])
        starts = best[:, None] + (SLIDE * self.bank.noise)[:, None] * along[:, None]
        errors = comparison.errors(starts.reshape(-1, 3)).reshape(len(best), -1)
        padded = np.pad(errors, ((0, 0), (1, 1)), constant_values=np.inf)
        dips = (errors <= padded[:, 2:]) & (errors <= padded[:, :-2])
        return starts[dips][np.argsort(errors[dips])[:6]]

    def _narrow(self, compare: Compare, guesses: Guesses) -> Guesses:
        for look in SEARCH[1:]:
            guesses = compare(look).polish(self._best(guesses))
        return self._best(guesses)

    def _best(self, guesses: Guesses) -> Guesses:
        """Best first, without the hopeless and those that have run into a better one."""
        guesses = guesses.at(np.argsort(guesses.errors, kind="stable"))
        position, heading = Poses.of(guesses.table)
        facing = self.depth * np.exp(1j * heading)
        gaps = np.abs(position - position[:, None]) + np.abs(facing - facing[:, None])
        repeated = np.tril(gaps < SAME_PLACE, -1).any(1)
        return guesses.at(np.flatnonzero(~repeated & (guesses.errors < 4 * guesses.errors[0]))[:6])

    def _guesses(self, table: Floats) -> Guesses:
        return Guesses(table, np.tile(self.first_probes, (len(table), 1, 1)), np.zeros(len(table)))

    def _comparison(self, frames: Tensor, local: Poses, look: Look) -> Comparison:
        some = _telling(frames, look)
        blur = round(look.blur * self.scene.size[1])
        view, floor = self.views[look.rows], self.usual_error / 3
        return Comparison(self.scene, view, frames[some], local.at(some), blur, floor)


def _telling(frames: Tensor, look: Look) -> Indices:
    """From each stretch of the walk, the frame with most contrast."""
    contrast = frames[:, ::4, ::4].float().var((1, 2), correction=0).sum(1).cpu().numpy()
    count = max(look.frames, round(look.choice * len(frames)))
    chosen = np.sort(np.argsort(-contrast, kind="stable")[:count])
    stretches = np.array_split(chosen, min(len(chosen), look.frames))
    return np.array([stretch[contrast[stretch].argmax()] for stretch in stretches])
