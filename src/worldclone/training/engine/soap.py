"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient covariances."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from worldclone.models.graphs import Replayed

# A longer side keeps Adam's plain axes: its eigenbasis would cost more than it gains.
MAX_SIDE = 600
COVARIANCE_STEPS = 4
COVARIANCE_DECAY = 0.95
BASIS_STEPS = 48
EPSILON = 1e-12


class Soap(torch.optim.Optimizer):
    """Takes AdamW's arguments. For vectors it is AdamW. Under autocast it rotates in that type."""

    def __init__(
        self, params: Iterable[Any], lr: float, betas: tuple[float, float], weight_decay: float
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "weight_decay": weight_decay})
        self._updates: dict[int, _Update] = {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._updates.clear()

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for index, group in enumerate(self.param_groups):
            if not (weights := [weight for weight in group["params"] if weight.grad is not None]):
                continue
            update = self._updates.get(index)
            if update is None or list(map(id, update.weights)) != list(map(id, weights)):
                moments = [Moments.of(weight, self.state[weight]) for weight in weights]
                update = self._updates[index] = _Update(weights, moments, *group["betas"])
            update.apply(group["lr"], group["weight_decay"])
            for weight, own in zip(weights, update.moments, strict=True):
                self.state[weight].update(vars(own))  # as plain values, which `state_dict` carries


@dataclass
class Moments:
    """Adam's two moments of one matrix, kept in the rotated axes."""

    steps: int
    first: Tensor
    second: Tensor
    axes: list[int]
    """Those that are rotated. Each has a covariance and a basis."""
    covariances: list[Tensor]
    bases: list[Tensor]

    @classmethod
    def of(cls, weight: Tensor, state: dict[str, Any]) -> Self:
        """Those of `state`, or zeros."""
        if not state:
            matrix = weight.reshape(len(weight), -1)
            sides = {a: n for a, n in enumerate(matrix.shape) if 1 < n <= MAX_SIDE}
            sides = sides if weight.ndim > 1 else {}
            state = {
                "steps": 0,
                "first": matrix.new_zeros(matrix.shape),
                "second": matrix.new_zeros(matrix.shape),
                "axes": list(sides),
                "covariances": [matrix.new_zeros(n, n) for n in sides.values()],
                "bases": [torch.eye(n, device=weight.device) for n in sides.values()],
            }
        kind = weight.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype
        state = state | {"bases": [basis.to(dtype) for basis in state["bases"]]}
        return cls(**state)

    def rotate(self, matrix: Tensor, back: bool = False) -> Tensor:
        for axis, basis in zip(self.axes, self.bases, strict=True):
            basis, matrix = basis.T if back else basis, matrix.to(basis.dtype)
            matrix = matrix @ basis if axis else basis.T @ matrix
        return matrix


class _Update:
    """The step of one group's weights. Its tensors change in place, so a graph can repeat it."""

    def __init__(self, weights: list[Tensor], moments: list[Moments], *betas: float) -> None:
        self.weights, self.moments, self.betas = weights, moments, betas
        self.device = weights[0].device
        self.gradients = [torch.empty_like(own.first) for own in moments]
        self.directions = {
            due: Replayed(partial(self._directions, due), self.device) for due in (False, True)
        }

    def apply(self, rate: float, decay: float) -> None:
        for own in self.moments:
            own.steps += 1
        steps, (beta1, beta2) = max(own.steps for own in self.moments), self.betas
        # The axes settle early on, so at first they are renewed at every power of two.
        early = steps < BASIS_STEPS and steps.bit_count() == 1
        gradients = [w.grad.reshape(len(w), -1) for w in self.weights if w.grad is not None]
        torch._foreach_copy_(self.gradients, gradients)
        with torch.autocast(self.device.type, enabled=False):
            directions = self.directions[early or steps % COVARIANCE_STEPS == 0]()
            unbias = [(1 - beta2**m.steps) ** 0.5 / (1 - beta1**m.steps) for m in self.moments]
            torch._foreach_mul_(directions, unbias)
            if decay:
                torch._foreach_mul_(self.weights, 1 - rate * decay)
            torch._foreach_add_(self.weights, directions, alpha=-rate)
            if early or steps % BASIS_STEPS == 0:
                _renew([own for own in self.moments if own.axes])

    def _directions(self, with_covariances: bool) -> list[Tensor]:
        """Each weight's step for a learning rate of 1, before Adam's correction of the bias."""
        moments, (beta1, beta2) = self.moments, self.betas
        first, second = [own.first for own in moments], [own.second for own in moments]
        rotated = [own.rotate(g).float() for own, g in zip(moments, self.gradients, strict=True)]
        torch._foreach_lerp_(first, rotated, 1 - beta1)
        torch._foreach_mul_(second, beta2)
        torch._foreach_addcmul_(second, rotated, rotated, 1 - beta2)
        roots = torch._foreach_sqrt(second)
        torch._foreach_add_(roots, EPSILON)
        for own, gradient in zip(moments, self.gradients, strict=True) if with_covariances else ():
            for axis, covariance, basis in zip(own.axes, own.covariances, own.bases, strict=True):
                rows = gradient.to(basis.dtype).movedim(axis, 0)
                covariance.lerp_((rows @ rows.T).float(), 1 - COVARIANCE_DECAY)
        steps = zip(moments, torch._foreach_div(first, roots), self.weights, strict=True)
        return [own.rotate(step, back=True).float().view(w.shape) for own, step, w in steps]


def _renew(moments: list[Moments]) -> None:
    """One step of power iteration on each basis."""
    if not moments:
        return
    firsts, powers = [own.rotate(own.first, back=True) for own in moments], []
    for own in moments:
        for axis, covariance, basis in zip(own.axes, own.covariances, own.bases, strict=True):
            powered = covariance @ basis.float()
            order = (basis * powered).sum(0).argsort(descending=True, stable=True)
            powers.append(powered.index_select(1, order).flatten())
            own.second.copy_(own.second.index_select(axis, order))
    # On the CPU, which is faster at these sizes, and in one transfer each way.
    bases = [basis for own in moments for basis in own.bases]
    sizes, both = [basis.numel() for basis in bases], torch.cat(powers).cpu()
    for part, basis in zip(both.split(sizes), bases, strict=True):
        part.view(basis.shape).copy_(torch.linalg.qr(part.view(basis.shape)).Q)
    for part, basis in zip(both.to(bases[0].device).split(sizes), bases, strict=True):
        basis.copy_(part.view(basis.shape))
    for own, first in zip(moments, firsts, strict=True):
        own.first.copy_(own.rotate(first))
        # New axes can carry more momentum than their second moment has ever seen.
        own.second.copy_(torch.maximum(own.second, own.first.square()))
