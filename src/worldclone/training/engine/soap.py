"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient covariances."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

# A longer side keeps Adam's plain axes: its eigenbasis would cost more than it gains.
MAX_SIDE = 600
COVARIANCE_STEPS = 4
COVARIANCE_DECAY = 0.95
BASIS_STEPS = 48
EPSILON = 1e-12


class Soap(torch.optim.Optimizer):
    """Takes AdamW's arguments. For vectors it is AdamW."""

    def __init__(
        self, params: Iterable[Any], lr: float, betas: tuple[float, float], weight_decay: float
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                gradient = weight.grad.reshape(len(weight), -1)
                state = self.state[weight]
                moments = Moments(**state) if state else Moments.zero(gradient, weight.ndim > 1)
                direction = moments.direction(gradient, *group["betas"])
                state.update(vars(moments))  # as plain values, which `state_dict` can carry
                if group["weight_decay"]:
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(direction.view(weight.shape), alpha=group["lr"])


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
    def zero(cls, gradient: Tensor, rotate: bool) -> Self:
        sides = {a: n for a, n in enumerate(gradient.shape) if rotate and 1 < n <= MAX_SIDE}
        first, second = torch.zeros_like(gradient), torch.zeros_like(gradient)
        covariances = [gradient.new_zeros(n, n) for n in sides.values()]
        bases = [torch.eye(n, device=gradient.device) for n in sides.values()]
        return cls(0, first, second, list(sides), covariances, bases)

    def direction(self, gradient: Tensor, beta1: float, beta2: float) -> Tensor:
        """(M, N) → the step to take, for a learning rate of 1."""
        self.steps += 1
        # The axes settle early on, so at first they are renewed at every power of two.
        early = self.steps < BASIS_STEPS and self.steps.bit_count() == 1
        rotated = self._rotate(gradient).float()
        self.first.lerp_(rotated, 1 - beta1)
        self.second.mul_(beta2).addcmul_(rotated, rotated, value=1 - beta2)
        unbias = (1 - beta2**self.steps) ** 0.5 / (1 - beta1**self.steps)
        direction = self._rotate(self.first / self.second.sqrt().add_(EPSILON), back=True) * unbias
        if early or self.steps % COVARIANCE_STEPS == 0:
            for axis, covariance in zip(self.axes, self.covariances, strict=True):
                rows = gradient.movedim(axis, 0)
                covariance.lerp_((rows @ rows.T).float(), 1 - COVARIANCE_DECAY)
        if self.bases and (early or self.steps % BASIS_STEPS == 0):
            self._renew()
        return direction

    def _rotate(self, matrix: Tensor, back: bool = False) -> Tensor:
        for axis, basis in zip(self.axes, self.bases, strict=True):
            basis = basis.T if back else basis
            matrix = matrix @ basis if axis else basis.T @ matrix
        return matrix

    def _renew(self) -> None:
        """One step of power iteration on each basis."""
        first = self._rotate(self.first, back=True)
        for index, (axis, basis) in enumerate(zip(self.axes, self.bases, strict=True)):
            with torch.autocast(basis.device.type, enabled=False):
                powered = self.covariances[index] @ basis
                order = (basis * powered).sum(0).argsort(descending=True, stable=True)
                # On the CPU, since not every device has a QR.
                self.bases[index] = torch.linalg.qr(powered[:, order].cpu()).Q.to(basis.device)
            self.second = self.second.index_select(axis, order)
        self.first = self._rotate(first).float()
        # New axes can carry more momentum than their second moment has ever seen.
        self.second = torch.maximum(self.second, self.first.square())
