"""The one training loop."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from worldclone import progress
from worldclone.models.parts import Config
from worldclone.training.soap import Soap

OPTIMISERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": partial(torch.optim.AdamW, fused=True),
    "soap": Soap,
}


class Schedule(Config):
    """An optimiser with a linear warm-up, then a linear decay to `final_ratio` of the rate."""

    steps: PositiveInt
    learning_rate: PositiveFloat
    warmup: NonNegativeInt = 100
    final_ratio: float = Field(0.0, ge=0, le=1)
    betas: tuple[float, float] = (0.9, 0.99)
    weight_decay: NonNegativeFloat = 0.0
    max_gradient_norm: PositiveFloat = 1.0
    optimiser: Literal["adam", "soap"] = "adam"
    bfloat16: bool = False
    """Allow `mixed_precision`."""

    def factor(self, step: int) -> float:
        decay = 1 - (1 - self.final_ratio) * step / self.steps
        return min((step + 1) / (self.warmup + 1), decay)


def mixed_precision(schedule: Schedule, device: torch.device) -> torch.autocast:
    """Multiply matrices in bfloat16, if the schedule allows it and the hardware has it."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        # Private, but older than the public `get_capabilities`.
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=schedule.bfloat16 and native)


class Diverged(ArithmeticError):
    """The loss stopped being finite. `model` holds the last weights for which it was."""

    def __init__(self, stage: str, step: int, model: nn.Module) -> None:
        super().__init__(f"the loss of stage '{stage}' is not finite at step {step}")
        self.model = model


SNAPSHOT_STEPS = 50


def fit(
    stage: str,
    model: nn.Module,
    loss_at: Callable[[int], Tensor],
    schedule: Schedule,
    groups: Iterable[dict[str, Any]] | None = None,
) -> float:
    """Minimise `loss_at(step)` over the model's parameters. Returns the final running loss.

    `groups` are optimiser groups, for parameters that need rates of their own.
    """
    optimiser = OPTIMISERS[schedule.optimiser](
        groups or [{"params": [p for p in model.parameters() if p.requires_grad]}],
        lr=schedule.learning_rate,
        betas=schedule.betas,
        weight_decay=schedule.weight_decay,
    )
    rates = [group["lr"] for group in optimiser.param_groups]
    parameters = [p for group in optimiser.param_groups for p in group["params"]]
    good = _snapshot(model)
    running = 0.0
    model.train()
    for step in progress.track(range(schedule.steps), stage):
        for group, rate in zip(optimiser.param_groups, rates, strict=True):
            group["lr"] = rate * schedule.factor(step)
        loss = loss_at(step)
        optimiser.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(parameters, schedule.max_gradient_norm, foreach=True)
        value = loss.item()
        if not math.isfinite(value + norm.item()):
            model.load_state_dict(good)
            raise Diverged(stage, step, model)
        # Taken before the update: only weights that have given a finite loss count as good.
        if step % SNAPSHOT_STEPS == 0:
            good = _snapshot(model)
        with mixed_precision(schedule, loss.device):
            optimiser.step()
        running += (value - running) / min(step + 1, SNAPSHOT_STEPS)
    model.eval()
    return running


def _snapshot(model: nn.Module) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in model.state_dict().items()}
