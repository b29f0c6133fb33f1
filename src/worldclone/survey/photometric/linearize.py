"""Photometric Jacobians by finite differences, so that a renderer needs no gradient."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.devices import average_pool
from worldclone.models.scene.renderer import Preview, with_pitches
from worldclone.survey.optim.factors import UnaryFactors

STENCIL = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / 2
"""The corners of a tetrahedron: four pictures give both the residual and its Jacobian."""
INDEPENDENT_VALUES = 60
"""A picture's errors go together, so it tells only as much as this many of its values would."""
STRIPS = 16
"""A picture's columns are merged into at most this many."""
STRIP_CURVATURE = 0.25
CLEAR_VIEW = 2.0
"""A frame that sees this many steps is seldom misplaced."""


class Linearization(NamedTuple):
    """Of (K, frames) pictures of n values each, for a change of one stencil's width."""

    residuals: Tensor
    """(K, frames, n): drawn less true."""
    jacobian: Tensor
    """(K, frames, 3, n)."""
    weighted: Tensor
    """The same over each value's variance."""


def linearize(around: Tensor, curvature: float = 1.0) -> Linearization:
    """From the residuals (K, 4, frames, n) at the corners of `STENCIL`.

    Weights are robust. A frame counts for less if it is drawn badly and, by the factor `curvature`,
    if it changes fast: close to a wall the Jacobian does not hold far.
    """
    residuals = around.mean(1)
    jacobian = torch.from_numpy(STENCIL.T).to(around) @ around.transpose(1, 2)
    squares = residuals.square()
    scale = squares.mean(2) + curvature * jacobian.square().mean((2, 3)) + 1e-7
    return Linearization(
        residuals, jacobian, jacobian / (scale[..., None] + squares / 3)[:, :, None]
    )


def strip_factors(
    preview: Preview,
    target: Tensor,
    poses: Floats,
    deltas: Floats,
    curvature: float = STRIP_CURVATURE,
) -> tuple[UnaryFactors, Floats]:
    """A factor for each upright strip of each picture (n, strips), and the pictures' errors (n,).

    `target` (n, 3, h, w) is what the `poses` (n, 3+) should show. The stencil is `deltas` (n, 3)
    wide.
    """
    spread = poses[:, None, :3] + STENCIL * deltas[:, None]
    corners = preview.tensor(with_pitches(spread, poses[:, None, 3:])).flatten(0, 1)
    around = preview.draw(corners).unflatten(0, (len(poses), -1)) - target[:, None]
    strips = min(STRIPS, target.shape[-1])
    around = average_pool(around.flatten(0, 2), strips).view(len(poses), len(STENCIL), 1, -1)
    residuals, jacobian, weighted = linearize(around, curvature)
    both = torch.cat([jacobian, -residuals[:, :, None]], 2)
    left, right = (x[:, 0].unflatten(2, (-1, strips)).permute(0, 3, 1, 2) for x in (weighted, both))
    products = (left.contiguous() @ right.mT.contiguous()).cpu().numpy()
    products = products * (INDEPENDENT_VALUES / residuals.shape[2]) / deltas[:, None, :, None]
    factors = UnaryFactors(products[..., :3] / deltas[:, None, None], products[..., 3])
    return factors, residuals.square().mean((1, 2)).cpu().numpy()


def deltas_at(preview: Preview, poses: Floats, radians: float) -> Floats:
    """(n, 3): a turn by `radians`, and moves that look as large from what is in view."""
    depths = preview.view_depths(poses).clip(min=1)
    return radians * np.column_stack([depths, depths, np.ones(len(poses))])
