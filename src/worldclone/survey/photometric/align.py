"""Direct image alignment of a rigid clip, by Gauss–Newton on many hypotheses at once."""

from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.scene.renderer import Preview, with_pitches
from worldclone.survey.geometry.se2 import SE2, Indices, Mask
from worldclone.survey.photometric.linearize import STENCIL, linearize

DELTA_EFFECT = 0.3
"""How much a delta should change the picture, as a share of the squared error."""
LONGEST_MOVE = 4.0
"""In deltas."""
SETTLED = 0.0005
"""A move in steps that ends the updates."""
SECANT_RANGE = (0.2, 2)
"""The least and the greatest factor of one update."""
POLISHING_WIDTH, POLISHING_UPDATES = 0.4, 3
"""The first is in deltas."""
PATCH = 4
"""In pixels."""
PATCH_FLOOR = 0.2
"""A share of a whole frame's floor."""


class Hypotheses(NamedTuple):
    """K candidates for the start of a clip."""

    table: Floats
    """(K, 3) as x, y, heading."""
    deltas: Floats
    """(K, 3, 3): rows are the changes that span the stencil, the one with least effect first."""
    errors: Floats

    def take(self, index: Indices | Mask | slice) -> "Hypotheses":
        return Hypotheses(*(part[index] for part in self))

    def concatenate(self, other: "Hypotheses") -> "Hypotheses":
        return Hypotheses(*map(np.concatenate, zip(self, other, strict=True)))


def _descent(weighted: Tensor, residuals: Tensor) -> Floats:
    return -_array((weighted @ residuals[..., None]).sum(1))


def _damped(normal: Floats) -> Floats:
    """(..., 3, 3), made invertible."""
    size = np.trace(normal, axis1=-2, axis2=-1)[..., None, None]
    return normal + (1e-4 * size + 1e-9) * np.eye(3)


def _array(values: Tensor) -> Floats:
    return values.cpu().double().numpy()


def patch_errors(residuals: Tensor, floor: float) -> Floats:
    """(K, frames, 3, h, w) → (K, frames): the geometric mean of the patches' squared errors."""
    patches = F.avg_pool2d(residuals.square().mean(2), PATCH, ceil_mode=True).flatten(2)
    return (patches + floor * PATCH_FLOOR).log().mean(2).exp().cpu().numpy()


class PhotometricCost:
    """Frames (n, H, W, 3) at `local` poses and `pitches`, as a preview shows them through `blur`
    of its pixels."""

    def __init__(
        self, preview: Preview, frames: Tensor, local: SE2, pitches: Floats, blur: int, floor: float
    ) -> None:
        """`floor` is an error too small to tell poses apart."""
        self.preview, self.local, self.blur, self.floor = preview, local, blur, floor
        self.target, self.pitches = preview.of(frames), pitches

    def poses(self, starts: Floats) -> Floats:
        """(..., 3) → (..., n, 3): where each frame was taken, if the clip began there."""
        return SE2.from_array(starts[..., None, :]).compose(self.local).to_array()

    def errors(self, starts: Floats) -> Floats:
        """(K, 3) → (K,)."""
        return self._misfit(self._residuals(starts))

    def local_errors(self, starts: Floats) -> Floats:
        """As `errors`, but patch by patch. A faint floor then counts as much as a busy wall."""
        residuals = self._residuals(starts).view(len(starts), *self.target.shape)
        return np.exp(np.log(patch_errors(residuals, self.floor)).mean(1))

    def align(self, hypotheses: Hypotheses, updates: int = 3) -> Hypotheses:
        """Robust Gauss–Newton on all hypotheses at once. None gets worse."""
        table, deltas, _ = hypotheses
        drawn = self._residuals(table[:, None] + np.pad(STENCIL, ((1, 0), (0, 0))) @ deltas)
        tables, errors = [table], [self._misfit(drawn[:, 0])]
        residual, jacobian, weighted = linearize(drawn[:, 1:])
        normal, descent = _array((weighted @ jacobian.mT).sum(1)), _descent(weighted, residual)
        hessian = normal = _damped(normal)
        for update in range(updates):
            move = np.linalg.solve(hessian, descent)
            move /= (np.linalg.norm(move, axis=1, keepdims=True) / LONGEST_MOVE).clip(min=1)
            if update and np.abs(move.mT @ deltas).max() < SETTLED:
                break
            table = table + (move.mT @ deltas)[:, 0]
            residual = self._residuals(table)
            tables.append(table)
            errors.append(self._misfit(residual))
            before, descent = descent, _descent(weighted, residual)
            # Fine textures put noise in the Jacobian, which makes every move too short. The secant
            # shows the true curvature along the move just made.
            expected = hessian @ move
            work = move.mT @ expected + 1e-12
            share = (move.mT @ (before - descent) / work).clip(*SECANT_RANGE)
            hessian = hessian + (share - 1) * expected @ expected.mT / work
        # Stepping aside while turning back hardly changes the picture, and a short delta that way
        # would measure only noise. So each next delta is sized to change the picture alike.
        strengths, axes = np.linalg.eigh(normal / residual[0].numel())
        deltas = np.sqrt(DELTA_EFFECT / strengths).clip(0.15, 3)[..., None] * (axes.mT @ deltas)
        best = np.argmin(errors, 0), np.arange(len(table))
        return Hypotheses(np.array(tables)[best], deltas, np.array(errors)[best])

    def polish(self, start: Floats, deltas: Floats) -> Floats:
        """A start (3,) that `align` has settled, and its deltas (3, 3) → a more exact one.

        A wide stencil is biased where the picture bends. This one is narrow and central, and each
        patch counts by how well it is drawn. Only for a cost without blur.
        """
        deltas, shape = POLISHING_WIDTH * deltas, (-1, *self.target.shape[1:])
        ahead, behind = self._residuals(start + np.stack([deltas, -deltas]) / 2).flatten(2)
        jacobian = ahead - behind
        changes = jacobian.square().mean(0)
        for _ in range(POLISHING_UPDATES):
            residuals = self._residuals(start).flatten()
            squares = (residuals.square() + changes).view(shape).mean(1, keepdim=True)
            patches = F.interpolate(F.avg_pool2d(squares, PATCH, ceil_mode=True), shape[2:])
            weights = 1 / (patches + self.floor * PATCH_FLOOR)
            weighted = jacobian * weights.expand(shape).flatten()
            move = np.linalg.solve(
                _damped(_array(weighted @ jacobian.T)), -_array(weighted @ residuals)
            )
            start = start + move / max(1, np.linalg.norm(move) / LONGEST_MOVE) @ deltas
        return start

    def _residuals(self, starts: Floats) -> Tensor:
        """(..., 3) → drawn less true, (..., frames, values)."""
        poses = self.preview.tensor(with_pitches(self.poses(starts), self.pitches))
        drawn = self.preview.draw(poses.flatten(0, -2)).unflatten(0, (-1, len(self.target)))
        residuals = (drawn - self.target).flatten(0, 2)
        if self.blur > 1:
            residuals = F.avg_pool2d(residuals, self.blur, ceil_mode=True)
        return residuals.reshape(*poses.shape[:-1], -1)

    def _misfit(self, residuals: Tensor) -> Floats:
        """(K, frames, values) → (K,): a mean squared error that one bad frame does not rule."""
        return (residuals.square().mean(2) + self.floor).log().mean(1).exp().cpu().numpy()
