"""Finding a walker with momentum: each frame gets a pose of its own, tied by the inertia."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.momentum import HISTORY
from worldclone.survey.chain import Chain, Fixes, bounded
from worldclone.survey.contacts import Body, Contacts, corners_of
from worldclone.survey.inertia import Inertia
from worldclone.survey.locator import FITTING, SURE, Locator, confidence
from worldclone.survey.mending import Mender
from worldclone.survey.polishing import Sketch, patch_errors
from worldclone.survey.sifting import GLANCE, SAME_PLACE, contrast
from worldclone.survey.sightings import probes_at, strip_fixes
from worldclone.survey.trails import find_trails
from worldclone.survey.walks import Indices, Mask, Poses, Walks

PW = 0.3
TRAILS = 4
SEEDS, SEED_FIRMNESS = 2, 30.0
"""Further trails for a frame that is searched for, and its pose's weight against a view's."""
SKETCH_ROWS, SKETCH_COLUMNS = 32, 32
# Each round's spread of a free stride, in steps. Its slopes are taken over half as many radians.
BY_VIEWS = (0.5, 0.3, 0.15, 0.1)
SORTING = (0.1, 0.07, 0.05)
FINISHING = (0.04, 0.03, 0.02, 0.02)
MENDING = (0.05, 0.04)
EXTENDING = (0.07, 0.03)
VIEW_RADIANS = 0.08
"""The usual error of a view that looks alike."""
HELD = np.array([0.03, 0.03, 0.004])
"""The error of a pose that has been found."""
FREEDOM = 30
"""Of the jolts. Repeating textures would tear a path that gave way as easily as in training."""
HOPEFUL, RIVAL = 4.0, 1.5
"""A path with more than this many times the best one's error is not mended, or not finished."""
MENDED = 5
"""The most paths that are."""
MISFIT = 3.0
"""A frame does not fit if its error is this many times both the usual and its path's best."""
TEAR = 1.0
"""A jolt of this many steps that no wall explains counts as much as a frame that does not fit."""


class Paths(NamedTuple):
    """K rival paths through C frames."""

    table: Floats
    """(K, C, 3)."""
    misfits: Floats
    """(K, C): each frame's error over the usual."""
    errors: Floats
    """(K,) of the pictures and the steps together."""

    def at(self, index: Indices | Mask) -> "Paths":
        return Paths(*(part[index] for part in self))

    def beside(self, other: "Paths") -> "Paths":
        return Paths(*map(np.concatenate, zip(self, other, strict=True)))

    def best(self, slack: float) -> "Paths":
        """Best first, without the hopeless and those that end where a better one does."""
        ranked = self.at(np.argsort(self.errors, kind="stable"))
        ends = Poses.of(ranked.table[:, -1]).latents()
        repeats = np.tril(np.linalg.norm(ends[:, None] - ends, axis=2) < SAME_PLACE / 2, -1).any(1)
        return ranked.at(~repeats & (ranked.errors <= slack * ranked.errors[0]))

    def fitting(self) -> Mask:
        """(K, C)."""
        least = np.quantile(self.misfits, 0.25, axis=1, keepdims=True)
        return self.misfits < MISFIT * least.clip(min=1)

    def misfit(self) -> float:
        """Of the first."""
        return float(np.exp(np.log(self.misfits[0]).mean()))


class Follower:
    def __init__(self, locator: Locator, inertia: Inertia, body: Body) -> None:
        self.locator, self.bank, self.usual = locator, locator.bank, locator.usual
        self.scene = scene = locator.scene
        self.inertia, self.body, self.walls = inertia, body, corners_of(scene)
        self.sketch = Sketch(scene, SKETCH_ROWS, SKETCH_COLUMNS)
        self.mender = Mender(locator.sketches[GLANCE.pixels], self.walls, body.radius)

    def locate(self, frames: Tensor, features: Tensor, actions: Indices) -> tuple[Poses, Floats]:
        """Frames (C, H, W, 3), actions (C-1,) → the paths (K, C) that they fit, best first, and the
        confidence in each."""
        free = self.inertia.coast(self._walks(actions, 1))
        found = self._track(*find_trails(features, self.bank, free, TRAILS), actions, frames)
        found = self._mend(found, actions, frames, free)
        if found.misfit() > SURE:
            seeded = self._track(*self._seeds(frames, features, free), actions, frames)
            found = found.beside(self._mend(seeded, actions, frames, free))
        found = found.best(RIVAL)
        found = self._refine(Poses.of(found.table), actions, frames, FINISHING).best(np.inf)
        return Poses.of(found.table), confidence(found.errors, found.misfit())

    def extend(self, path: Poses, actions: Indices, frame: Tensor) -> tuple[Floats, bool]:
        """After the poses (t,) and their actions (t,), the pose (3,) of the next frame (H, W, 3),
        and whether it fits."""
        actions, known = actions[-HISTORY:], path.at(slice(-HISTORY, None)).table()
        walks, poses = self._walks(actions, 1), Poses.of(np.vstack([known, known[-1]]))
        table = poses.table()
        table[-1] -= self.inertia.jolts(walks, poses)[-1]
        poses = Poses.of(table[None])
        poses, _ = self._solve(poses, actions, _held(len(table)), EXTENDING[0])
        found = self._refine(poses, actions, frame[None], EXTENDING)
        return found.table[0, -1], found.misfit() < FITTING

    def _seeds(self, frames: Tensor, features: Tensor, free: Poses) -> tuple[Poses, Floats]:
        """Trails that rest on one frame each, which the locator has searched for by itself."""
        tables, anchors, rest = [], [], Poses(np.zeros(1, complex), np.zeros(1))
        for t in sorted({len(frames) - 1, int(contrast(frames).argmax())}):
            own = slice(t, t + 1)
            places, _ = self.locator.locate(frames[own], features[own], rest, rounds=0)
            for x, y, heading in places.table()[:SEEDS]:
                headings = heading + free.heading - free.heading[t]
                tables.append(Poses(np.full(len(frames), x + 1j * y), headings).table())
                anchors.append(SEED_FIRMNESS * (np.arange(len(frames)) == t))
        return Poses.of(np.stack(tables)), np.stack(anchors)

    def _track(self, trails: Poses, anchors: Floats, actions: Indices, frames: Tensor) -> Paths:
        """From rough trails (K, C), each pose as firm as its anchor."""
        views, spreads = trails, np.array([self.bank.noise, self.bank.noise, VIEW_RADIANS])
        for spread in BY_VIEWS:
            gaps = trails.gap_to(views)
            weights = (anchors + 0.002)[..., None] / (spreads**2 + gaps**2 / 3)
            trails, _ = self._solve(trails, actions, _holding(gaps, weights), spread)
        return self._refine(trails, actions, frames, SORTING).best(HOPEFUL)

    def _mend(self, paths: Paths, actions: Indices, frames: Tensor, free: Poses) -> Paths:
        """Add the best path's twins, and place anew the frames that a path does not fit. Those are
        often the only ones that tell the twins apart."""
        best, fitting = Poses.of(paths.table[0]), paths.fitting()[0]
        moves = self.locator.look_alikes(frames[fitting], best.at(fitting))
        if len(moves.heading):
            twins = self._refine(moves.at(np.s_[:, None]).then(best), actions, frames, MENDING)
            paths = paths.beside(twins).best(HOPEFUL)
        usual = self._usual(frames)
        mended = [
            self.mender.mend(Poses.of(table), fitting, free.heading, frames, usual).table()
            for table, fitting in zip(paths.table[:MENDED], paths.fitting(), strict=False)
            if not fitting.all()
        ]
        if mended:
            paths = paths.beside(self._refine(Poses.of(np.stack(mended)), actions, frames, MENDING))
        return paths.best(HOPEFUL)

    def _usual(self, frames: Tensor) -> Floats:
        return np.maximum(self.usual.plain, self.usual.per_contrast * contrast(frames))

    def _refine(
        self, paths: Poses, actions: Indices, frames: Tensor, spreads: tuple[float, ...]
    ) -> Paths:
        """From paths (K, C) whose last n poses are of `frames`, and whose others are known."""
        count, length = paths.heading.shape
        target, seen = self.sketch.of(frames), length - len(frames)
        targets, pictured = target.repeat(count, 1, 1, 1), np.tile(np.arange(length) >= seen, count)
        for spread in spreads:
            table = paths.table().reshape(-1, 3)[pictured]
            probes = probes_at(self.scene, self.sketch.view, table, spread / 2)
            strips, _ = strip_fixes(self.sketch.drawing, targets, table, probes)
            fixes = _held(length, count)
            fixes.information[pictured], fixes.pulls[pictured] = (part.sum(1) for part in strips)
            paths, tears = self._solve(paths, actions, fixes, spread)
        poses = torch.from_numpy(paths.table()[:, seen:]).to(target).flatten(0, 1)
        gaps = self.sketch.draw(poses).unflatten(0, (count, -1)) - target
        misfits = gaps.square().mean((2, 3, 4)).cpu().numpy() / self._usual(frames) + 1e-3
        errors = patch_errors(gaps, self.usual.plain / 3) * FITTING ** (tears / len(frames))
        errors = errors * (1 + misfits.mean(1)) ** PW
        return Paths(paths.table(), misfits, errors)

    def _solve(
        self, paths: Poses, actions: Indices, fixes: Fixes, spread: float
    ) -> tuple[Poses, Floats]:
        """One step for paths (K, C). Also how torn each was (K,)."""
        table, count = paths.table(), len(paths.heading)
        walks, poses = self._walks(actions, count), Poses.of(table.reshape(-1, 3))
        jolts = self.inertia.jolts(walks, poses)
        contacts = Contacts(poses, jolts, self.walls, self.body)
        touching = contacts.sightings(spread)
        walls = touching.fixes.summed(touching.frames, len(walks))
        both = Fixes(fixes.information + walls.information, fixes.pulls + walls.pulls)
        expected = contacts.expected(spread)._replace(freedom=FREEDOM)
        change = Chain(walks, poses, self.inertia, expected).solve(both)
        tears = (np.hypot(jolts[:, 0], jolts[:, 1]) / TEAR) ** 2 * contacts.freedom(spread)
        tears = tears.reshape(count, -1)[:, HISTORY:].sum(1)
        return paths.moved(bounded(change).reshape(table.shape)), tears

    def _walks(self, actions: Indices, copies: int) -> Walks:
        into = np.tile(np.append(-1, actions), copies)
        return Walks(into, into >= 0, self.inertia.action_count)


def _holding(gaps: Floats, weights: Floats) -> Fixes:
    """That draw poses across gaps (..., 3), with weights of the same shape."""
    return Fixes(weights.reshape(-1, 3, 1) * np.eye(3), (weights * gaps).reshape(-1, 3))


def _held(length: int, copies: int = 1) -> Fixes:
    """For paths whose poses, all but the last, are known."""
    known = np.tile(np.arange(length) < length - 1, copies)
    return Fixes(known[:, None, None] * np.diag(HELD**-2), np.zeros((len(known), 3)))
