"""Embedding actions: indices (...,), or continuous vectors (..., K) where NaN means unknown."""

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from worldclone.models.parts import Config


class ActionVectors(Config):
    """Continuous actions, by the mean and the spread of each of their parts."""

    mean: list[float]
    spread: list[PositiveFloat]


ActionSpace = PositiveInt | ActionVectors
"""How many actions there are, or what their vectors are like."""


class VectorEmbedding(nn.Module):
    """(..., K) → (..., width), at first about as large as a row of `nn.Embedding`."""

    mean: Tensor
    spread: Tensor

    def __init__(self, space: ActionVectors, width: int) -> None:
        super().__init__()
        self.hidden, self.out = nn.Linear(len(space.mean), width), nn.Linear(width, width)
        nn.init.kaiming_normal_(self.hidden.weight)
        nn.init.kaiming_normal_(self.out.weight, nonlinearity="linear")
        self.unknown = nn.Parameter(torch.randn(width))
        self.register_buffer("mean", torch.tensor(space.mean), persistent=False)
        self.register_buffer("spread", torch.tensor(space.spread), persistent=False)

    def forward(self, actions: Tensor) -> Tensor:
        standard = ((actions - self.mean) / self.spread).nan_to_num()
        known = self.out(F.silu(self.hidden(standard)))
        return torch.where(actions[..., :1].isnan(), self.unknown, known)


def action_embedding(space: ActionSpace, width: int) -> nn.Module:
    """For indices, it has one more row than there are actions, to stand for "unknown"."""
    if isinstance(space, ActionVectors):
        return VectorEmbedding(space, width)
    return nn.Embedding(space + 1, width)


def unknown_action(space: ActionSpace) -> float:
    return torch.nan if isinstance(space, ActionVectors) else space


def pad_steps(actions: Tensor, before: int, after: int, value: float) -> Tensor:
    """(B, L) or (B, L, K) → the same with more steps."""
    return F.pad(actions, (0, 0) * (actions.ndim - 2) + (before, after), value=value)


def hide(actions: Tensor, hidden: Tensor, value: float) -> Tensor:
    """(B, L) or (B, L, K), with `value` at the steps that the mask (B, L) names."""
    return actions.masked_fill(hidden if actions.ndim == 2 else hidden[..., None], value)
