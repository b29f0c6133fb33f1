"""The terms of recent actions in which a free step is linear, for indices and vectors alike."""

import torch
import torch.nn.functional as F
from torch import Tensor

from worldclone.models.actions import ActionSpace, ActionVectors

LAGS = 12
"""The actions that a step depends on, its own included."""
KNOTS = (-1.0, 0.0, 1.0)
"""In standard deviations. A response may bend there: a dead band, a limit, a slower reverse."""
MOST_BENT_PARTS = 6
"""A longer vector has linear terms only."""
BEND = 0.2
"""The size of a term that is not linear. Being small, it is the first that a ridge takes away."""


def vector_terms(vectors: Tensor, space: ActionVectors) -> Tensor:
    """(..., K) → (..., F): a constant, each part, its hinges, and the products of two parts."""
    parts = (vectors - vectors.new_tensor(space.mean)) / vectors.new_tensor(space.spread)
    terms, count = [torch.ones_like(parts[..., :1]), parts], len(space.mean)
    if count <= MOST_BENT_PARTS:
        terms += [BEND * F.relu(parts - knot if knot >= 0 else knot - parts) for knot in KNOTS]
        terms += [BEND * parts[..., k, None] * parts[..., :k] for k in range(1, count)]
    return torch.cat(terms, -1)


def action_terms(actions: Tensor, space: ActionSpace) -> Tensor:
    """Indices (...,), which have a term each, or vectors (..., K) → (..., F)."""
    if isinstance(space, ActionVectors):
        return vector_terms(actions, space)
    return (actions[..., None] == torch.arange(space, device=actions.device)).float()


def term_count(space: ActionSpace) -> int:
    return (
        space if isinstance(space, int) else len(vector_terms(torch.zeros(len(space.mean)), space))
    )
