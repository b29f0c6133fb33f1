"""Rival paths of a walker with momentum through one clip, and how they are refined."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.momentum import HISTORY
from worldclone.models.scene.decoder import SceneDecoder
from worldclone.survey.geometry.odometry import Indices, Mask, Poses, Walks
from worldclone.survey.localization.hypotheses import SAME_PLACE
from worldclone.survey.localization.relocalizer import FITTING
from worldclone.survey.motion.contact_factors import Contacts
from worldclone.survey.motion.contact_step import Physics
from worldclone.survey.motion.prior import Chain, Fixes, bounded
from worldclone.survey.photometric.align import Sketch, patch_errors
from worldclone.survey.photometric.wall_factors import probes_at, strip_fixes

SKETCH_ROWS, SKETCH_COLUMNS = 32, 32
HELD = np.array([0.03, 0.03, 0.004])
"""The error of a pose that has been found."""
FREEDOM = 30
"""Of the jolts. Repeating textures would tear a path that gave way as easily as in training."""
MISFIT = 3.0
"""A frame does not fit if its error is this many times both the usual and its path's best."""
WORST_FRAMES = 0.3
"""The power of the frames' plain mean error in a path's. One frame may be all that tells."""
TEAR = 1.0
"""A jolt of this many steps that no wall explains counts as much as a frame that does not fit."""


class Clip(NamedTuple):
    """A walk of C poses, of whose last n there are frames."""

    actions: Indices
    """(C-1,)."""
    frames: Tensor
    usual: Floats
    """(n,) the decoder's error that each frame should have."""
    weights: Floats
    """(n,) how much each tells of the place. They sum to 1."""


class Paths(NamedTuple):
    table: Floats
    """(K, C, 3)."""
    misfits: Floats
    """(K, n): each frame's error over the usual."""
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
        """(K, n)."""
        least = np.quantile(self.misfits, 0.25, axis=1, keepdims=True)
        return self.misfits < MISFIT * least.clip(min=1)

    def misfit(self, clip: Clip) -> float:
        """Of the first."""
        return float(np.exp(np.log(self.misfits[0]) @ clip.weights))


class Refiner:
    """Gauss–Newton on whole paths. Each round has the `spread` of a free stride, in steps, and
    takes its slopes over half as many radians."""

    def __init__(self, scene: SceneDecoder, physics: Physics) -> None:
        self.scene, (self.inertia, self.walls, self.body) = scene, physics
        self.sketch = Sketch(scene, SKETCH_ROWS, SKETCH_COLUMNS)

    def refine(self, paths: Poses, clip: Clip, spreads: tuple[float, ...]) -> Paths:
        """From paths (K, C), whose poses without a frame are known."""
        count, length = paths.heading.shape
        target, seen = self.sketch.of(clip.frames), length - len(clip.frames)
        targets, pictured = target.repeat(count, 1, 1, 1), np.tile(np.arange(length) >= seen, count)
        for spread in spreads:
            table = paths.table().reshape(-1, 3)[pictured]
            probes = probes_at(self.scene, self.sketch.view, table, spread / 2)
            strips, _ = strip_fixes(self.sketch.drawing, targets, table, probes)
            fixes = holding(np.zeros((len(pictured), 3)), np.tile(HELD**-2, (len(pictured), 1)))
            fixes.information[pictured], fixes.pulls[pictured] = (part.sum(1) for part in strips)
            paths, tears = self.solve(paths, clip.actions, fixes, spread)
        poses = torch.from_numpy(paths.table()[:, seen:]).to(target).flatten(0, 1)
        gaps = self.sketch.draw(poses).unflatten(0, (count, -1)) - target
        misfits = gaps.square().mean((2, 3, 4)).cpu().numpy() / clip.usual + 1e-3
        logs = np.log(patch_errors(gaps, clip.usual.min())) @ clip.weights
        logs += WORST_FRAMES * np.log1p(misfits @ clip.weights)
        return Paths(paths.table(), misfits, np.exp(logs) * FITTING ** (tears / len(clip.frames)))

    def solve(
        self, paths: Poses, actions: Indices, fixes: Fixes, spread: float
    ) -> tuple[Poses, Floats]:
        """One step for paths (K, C). Also how torn each was (K,)."""
        table, count = paths.table(), len(paths.heading)
        walks, poses = self.walks(actions, count), Poses.of(table.reshape(-1, 3))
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

    def walks(self, actions: Indices, copies: int = 1) -> Walks:
        into = np.tile(np.append(-1, actions), copies)
        return Walks(into, into >= 0, self.inertia.action_count)


def holding(gaps: Floats, weights: Floats) -> Fixes:
    """Fixes that draw poses across gaps (..., 3), with weights of the same shape."""
    return Fixes(weights.reshape(-1, 3, 1) * np.eye(3), (weights * gaps).reshape(-1, 3))
