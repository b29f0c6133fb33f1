"""Finding a walker with momentum: each frame gets a pose of its own, tied by the inertia."""

import numpy as np
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.momentum import HISTORY
from worldclone.survey.chain import Chain, Fixes, bounded
from worldclone.survey.contacts import Body, Contacts, corners_of
from worldclone.survey.inertia import Inertia
from worldclone.survey.locator import FITTING, SHARPNESS, SURE, Locator
from worldclone.survey.polishing import Sketch
from worldclone.survey.sifting import contrast
from worldclone.survey.sightings import probes_at, strip_fixes
from worldclone.survey.trails import find_trails
from worldclone.survey.walks import Indices, Poses, Walks

TRAILS = 4
SEEDS, SEED_FIRMNESS = 2, 30.0
"""Further trails for a frame that is searched for, and its pose's weight against a view's."""
SKETCH_ROWS, SKETCH_COLUMNS = 32, 32
# Each round's spread of a free stride, in steps. Its slopes are taken over half as many radians.
BY_VIEWS = (0.5, 0.3, 0.15, 0.1)
SORTING = (0.1, 0.07, 0.05)
FINISHING = (0.05, 0.04, 0.03, 0.03, 0.02, 0.02)
EXTENDING = (0.07, 0.03)
VIEW_RADIANS = 0.08
"""The usual error of a view that looks alike."""
HELD = np.array([0.03, 0.03, 0.004])
"""The error of a pose that has been found."""
FREEDOM = 30
"""Of the jolts. Repeating textures would tear a path that gave way as easily as in training."""
RIVAL = 1.5
"""A trail with more than this many times the best one's error is not finished."""
TEAR = 1.0
"""A jolt of this many steps that no wall explains counts as much as a frame that does not fit."""


class Follower:
    def __init__(self, locator: Locator, inertia: Inertia, body: Body) -> None:
        self.locator, self.bank, self.usual = locator, locator.bank, locator.usual
        self.scene = scene = locator.scene
        self.inertia, self.body, self.walls = inertia, body, corners_of(scene)
        self.sketch = Sketch(scene, SKETCH_ROWS, SKETCH_COLUMNS)

    def locate(self, frames: Tensor, features: Tensor, actions: Indices) -> tuple[Poses, Floats]:
        """Frames (C, H, W, 3), actions (C-1,) → the paths (K, C) that they fit, best first, and the
        confidence in each."""
        free = self.inertia.coast(self._walks(actions, 1))
        trails, errors = self._track(
            *find_trails(features, self.bank, free, TRAILS), actions, frames
        )
        if errors.min() > SURE * self.usual.error(frames):
            others, more = self._track(*self._seeds(frames, features, free), actions, frames)
            trails = Poses.of(np.concatenate([trails.table(), others.table()]))
            errors = np.append(errors, more)
        rivals = errors < RIVAL * errors.min()
        table = trails.table()
        finished, errors[rivals] = self._refine(trails.at(rivals), actions, frames, FINISHING)
        table[rivals] = finished.table()
        order = np.argsort(errors, kind="stable")
        table, errors = table[order], errors[order]
        # Trails that began apart may have come together.
        apart = np.linalg.norm(table[:, None, -1, :2] - table[:, -1, :2], axis=2) > self.bank.noise
        distinct = ~np.tril(~apart, -1).any(1)
        weights = (errors[0] / errors[distinct]) ** SHARPNESS
        fit = 1 / (1 + (errors[0] / (FITTING * self.usual.error(frames))) ** 4)
        return Poses.of(table[distinct]), fit * weights / weights.sum()

    def extend(self, path: Poses, actions: Indices, frame: Tensor) -> tuple[Floats, bool]:
        """After the poses (t,) and their actions (t,), the pose (3,) of the next frame (H, W, 3),
        and whether it fits."""
        actions, known = actions[-HISTORY:], path.at(slice(-HISTORY, None)).table()
        walks, poses = self._walks(actions, 1), Poses.of(np.vstack([known, known[-1]]))
        table = poses.table()
        table[-1] -= self.inertia.jolts(walks, poses)[-1]
        poses = Poses.of(table[None])
        poses, _ = self._solve(poses, actions, _held(len(table)), EXTENDING[0])
        poses, errors = self._refine(poses, actions, frame[None], EXTENDING)
        return poses.table()[0, -1], bool(errors[0] < FITTING * self.usual.error(frame[None]))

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

    def _track(
        self, trails: Poses, anchors: Floats, actions: Indices, frames: Tensor
    ) -> tuple[Poses, Floats]:
        """Rough trails (K, C), each pose as firm as its anchor → paths, and their errors (K,)."""
        views, spreads = trails, np.array([self.bank.noise, self.bank.noise, VIEW_RADIANS])
        for spread in BY_VIEWS:
            gaps = trails.gap_to(views)
            weights = (anchors + 0.002)[..., None] / (spreads**2 + gaps**2 / 3)
            fixes = Fixes(weights.reshape(-1, 3, 1) * np.eye(3), (weights * gaps).reshape(-1, 3))
            trails, _ = self._solve(trails, actions, fixes, spread)
        return self._refine(trails, actions, frames, SORTING)

    def _refine(
        self, paths: Poses, actions: Indices, frames: Tensor, spreads: tuple[float, ...]
    ) -> tuple[Poses, Floats]:
        """Paths (K, C) whose last n poses are of `frames`, and whose others are known → better
        ones, and their errors (K,) before the last round."""
        count, length = paths.heading.shape
        target, seen = self.sketch.of(frames).repeat(count, 1, 1, 1), length - len(frames)
        pictured = np.tile(np.arange(length) >= seen, count)
        for spread in spreads:
            table = paths.table().reshape(-1, 3)[pictured]
            probes = probes_at(self.scene, self.sketch.view, table, spread / 2)
            strips, errors = strip_fixes(self.sketch.draw, target, table, probes)
            fixes = _held(length, count)
            fixes.information[pictured], fixes.pulls[pictured] = (part.sum(1) for part in strips)
            paths, tears = self._solve(paths, actions, fixes, spread)
        logs = np.log(errors.reshape(count, -1) + self.usual.plain / 3).sum(1)
        return paths, np.exp((logs + np.log(FITTING) * tears) / len(frames))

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


def _held(length: int, copies: int = 1) -> Fixes:
    """For paths whose poses, all but the last, are known."""
    known = np.tile(np.arange(length) < length - 1, copies)
    return Fixes(known[:, None, None] * np.diag(HELD**-2), np.zeros((len(known), 3)))
