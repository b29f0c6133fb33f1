"""A fixed-lag smoother for rival paths of an agent with momentum through one clip."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from worldclone.data.episode import Actions, Floats
from worldclone.models.actions import ActionSpace
from worldclone.models.inertia import HISTORY
from worldclone.models.scene.renderer import Renderer, with_pitches
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2, Indices, Mask
from worldclone.survey.localization.hypotheses import SAME_PLACE
from worldclone.survey.localization.relocalizer import FITTING
from worldclone.survey.motion.contact_factors import ContactFactors
from worldclone.survey.motion.contact_step import ContactModel
from worldclone.survey.motion.prior import MotionPrior, ProcessNoise
from worldclone.survey.optim.factors import UnaryFactors, bounded, pose_priors
from worldclone.survey.photometric.align import patch_errors
from worldclone.survey.photometric.linearize import deltas_at, strip_factors

PREVIEW_ROWS, PREVIEW_COLUMNS = 32, 32
HELD = np.array([0.03, 0.03, 0.004])
"""The error of a pose that has been found."""
SMOOTHER_DOF = 30
"""Of the motion residuals. Repeating textures would break a path that gave way as easily as in
training."""
MISFIT = 3.0
"""A frame does not fit if its error is this many times both the usual and its path's best."""
WORST_FRAMES = 0.3
"""The power of the frames' plain mean error in a path's. One frame may be all that tells."""
DISCONTINUITY = 1.0
"""A motion residual of this many steps that no wall explains counts as much as a frame that does
not fit."""


class Clip(NamedTuple):
    """A clip of C poses, of whose last n there are frames."""

    actions: Actions
    """(C-1,), or vectors."""
    frames: Tensor
    pitches: Floats
    """(n, 0 or 1)."""
    usual: Floats
    """(n,) the renderer's error that each frame should have."""
    weights: Floats
    """(n,) how much each tells of the place. They sum to 1."""


class Paths(NamedTuple):
    table: Floats
    """(K, C, 3)."""
    misfits: Floats
    """(K, n): each frame's error over the usual."""
    errors: Floats
    """(K,) of the pictures and the steps together."""

    def take(self, index: Indices | Mask) -> "Paths":
        return Paths(*(part[index] for part in self))

    def concatenate(self, other: "Paths") -> "Paths":
        return Paths(*map(np.concatenate, zip(self, other, strict=True)))

    def best(self, slack: float) -> "Paths":
        """Best first, without the hopeless and those that end where a better one does."""
        ranked = self.take(np.argsort(self.errors, kind="stable"))
        ends = SE2.from_array(ranked.table[:, -1]).latents()
        repeats = np.tril(np.linalg.norm(ends[:, None] - ends, axis=2) < SAME_PLACE / 2, -1).any(1)
        return ranked.take(~repeats & (ranked.errors <= slack * ranked.errors[0]))

    def fitting(self) -> Mask:
        """(K, n)."""
        least = np.quantile(self.misfits, 0.25, axis=1, keepdims=True)
        return self.misfits < MISFIT * least.clip(min=1)

    def misfit(self, clip: Clip) -> float:
        """Of the first."""
        return float(np.exp(np.log(self.misfits[0]) @ clip.weights))


class Smoother:
    """Gauss–Newton on whole paths. Each round has the `sigma` of a free stride, in steps, and
    a stencil half as many radians wide."""

    def __init__(self, renderer: Renderer, contact_model: ContactModel, space: ActionSpace) -> None:
        self.space = space
        self.motion, self.obstacles, self.body = contact_model
        self.preview = renderer.preview(PREVIEW_ROWS, PREVIEW_COLUMNS)

    def refine(self, paths: SE2, clip: Clip, sigmas: tuple[float, ...]) -> Paths:
        """From paths (K, C), whose poses without a frame are known."""
        count, length = paths.heading.shape
        target, seen = self.preview.of(clip.frames), length - len(clip.frames)
        targets, pictured = target.repeat(count, 1, 1, 1), np.tile(np.arange(length) >= seen, count)
        for sigma in sigmas:
            table = self._pictured(paths, clip)
            deltas = deltas_at(self.preview, table, sigma / 2)
            strips, _ = strip_factors(self.preview, targets, table, deltas)
            factors = pose_priors(
                np.zeros((len(pictured), 3)), np.tile(HELD**-2, (len(pictured), 1))
            )
            factors.information[pictured], factors.rhs[pictured] = (part.sum(1) for part in strips)
            paths, discontinuities = self.solve(paths, clip.actions, factors, sigma)
        poses = self.preview.tensor(self._pictured(paths, clip))
        gaps = self.preview.draw(poses).unflatten(0, (count, -1)) - target
        misfits = gaps.square().mean((2, 3, 4)).cpu().numpy() / clip.usual + 1e-3
        logs = np.log(patch_errors(gaps, clip.usual.min())) @ clip.weights
        logs += WORST_FRAMES * np.log1p(misfits @ clip.weights)
        return Paths(
            paths.to_array(),
            misfits,
            np.exp(logs) * FITTING ** (discontinuities / len(clip.frames)),
        )

    @staticmethod
    def _pictured(paths: SE2, clip: Clip) -> Floats:
        """The poses that have a frame, path after path, as a renderer takes them."""
        poses = with_pitches(paths.to_array()[:, -len(clip.frames) :], clip.pitches)
        return poses.reshape(-1, poses.shape[-1])

    def solve(
        self, paths: SE2, actions: Actions, factors: UnaryFactors, sigma: float
    ) -> tuple[SE2, Floats]:
        """One step for paths (K, C). Also how broken each was (K,)."""
        table, count = paths.to_array(), len(paths.heading)
        odometry, poses = self.odometry(actions, count), SE2.from_array(table.reshape(-1, 3))
        residuals = self.motion.residuals(odometry, poses)
        contacts = ContactFactors(poses, residuals, self.obstacles, self.body)
        touched, touching = contacts.touching(sigma)
        walls = touching.summed(touched.nonzero()[0], len(odometry))
        both = UnaryFactors(factors.information + walls.information, factors.rhs + walls.rhs)
        covariance, mean, _ = contacts.process_noise(sigma)
        expected = ProcessNoise(covariance + self.motion.forgotten(odometry), mean, SMOOTHER_DOF)
        change = MotionPrior(odometry, poses, self.motion, expected).solve(both)
        discontinuities = (
            np.hypot(residuals[:, 0], residuals[:, 1]) / DISCONTINUITY
        ) ** 2 * contacts.free_probability(sigma)
        discontinuities = discontinuities.reshape(count, -1)[:, HISTORY:].sum(1)
        return paths.retract(bounded(change).reshape(table.shape)), discontinuities

    def odometry(self, actions: Actions, copies: int = 1) -> Odometry:
        return Odometry.of([actions] * copies, self.space)
