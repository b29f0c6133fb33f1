"""The one training loop."""

import math
import signal
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from worldclone import progress
from worldclone.models.parts import Config
from worldclone.training.data.sampler import Clips
from worldclone.training.engine.checkpoints import (
    CheckpointManager,
    current_checkpoints,
    deferred_stops,
)
from worldclone.training.engine.distributed import random_state, restore_random
from worldclone.training.engine.soap import Soap

SNAPSHOT_STEPS = 50
LOG_STEPS = 50
HELD_OUT_CHECKS = 5
FEWEST_CHECK_STEPS = 400
"""Between two held-out checks, so that they stay a small part of a short stage."""

Loss = Tensor | Mapping[str, Tensor]
"""A scalar, or scalars to log, of which the one named `loss` is minimised."""

OPTIMISERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": partial(torch.optim.AdamW, fused=True),
    "soap": Soap,
}


class Schedule(Config):
    """An optimiser with a linear warm-up, then a linear decay to `final_ratio` of the rate."""

    steps: PositiveInt
    learning_rate: PositiveFloat
    warmup: NonNegativeInt = 100
    final_ratio: float = Field(default=0.0, ge=0, le=1)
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


def fit(
    stage: str,
    model: nn.Module,
    loss_at: Callable[[int], Loss],
    schedule: Schedule,
    groups: Iterable[dict[str, Any]] | None = None,
    clips: Clips | None = None,
) -> float:
    """Minimise `loss_at(step)` over the model's parameters. Returns the last logged loss.

    `groups` are optimiser groups, for parameters that need rates of their own. A checkpoint holds
    the model, the optimiser, PyTorch's random state and `clips`, so `loss_at` may keep no other
    state between steps. Among several processes, each draws its own batch.
    """
    checkpoints = current_checkpoints()
    state = _TrainState(stage, model, schedule, groups, clips, checkpoints)
    with (
        checkpoints.ranks.apart(stage, model),
        deferred_stops(checkpoints.folder is not None) as stops,
    ):
        state.begin(checkpoints.begin(stage, model))
        model.train()
        for step in progress.track(range(state.done, schedule.steps), stage):
            due, stopping = state.advance(loss_at(step), [checkpoints.is_due(), bool(stops)])
            if due or stopping or state.finished:
                checkpoints.save(state.state_dict)
            if stopping:
                progress.say(f"Saved '{stage}' at step {state.done:,} of {schedule.steps:,}.")
                stops.append(signal.SIGINT)  # in case it was another process that was told
                break
    model.eval()
    return next(row["loss"] for row in reversed(state.rows) if "loss" in row)


class _TrainState:
    """All that changes during one `fit`."""

    def __init__(
        self,
        stage: str,
        model: nn.Module,
        schedule: Schedule,
        groups: Iterable[dict[str, Any]] | None,
        clips: Clips | None,
        checkpoints: CheckpointManager,
    ) -> None:
        self.stage, self.model, self.schedule = stage, model, schedule
        self.clips, self.checkpoints, self.ranks = clips, checkpoints, checkpoints.ranks
        self.optimiser = OPTIMISERS[schedule.optimiser](
            groups or [{"params": [p for p in model.parameters() if p.requires_grad]}],
            lr=schedule.learning_rate,
            betas=schedule.betas,
            weight_decay=schedule.weight_decay,
        )
        self.rates = [group["lr"] for group in self.optimiser.param_groups]
        self.parameters = [p for group in self.optimiser.param_groups for p in group["params"]]
        self.device = self.parameters[0].device
        self.done = 0
        self.good: dict[str, Tensor] = {}
        self.rows: list[dict[str, Any]] = []
        self.unlogged: list[dict[str, float]] = []

    @property
    def finished(self) -> bool:
        return self.done == self.schedule.steps

    def advance(self, loss: Loss, wishes: list[bool]) -> list[bool]:
        """One step. Returns, for each of this process's `wishes`, whether any process has it."""
        terms = {"loss": loss} if isinstance(loss, Tensor) else loss
        self.optimiser.zero_grad()
        terms["loss"].backward()
        figures = torch.stack([term.detach().float() for term in terms.values()])
        figures = torch.cat([figures, torch.tensor(wishes).to(figures, non_blocking=True)])
        figures = self.ranks.average(self.parameters, figures)
        limit = self.schedule.max_gradient_norm
        norm = nn.utils.clip_grad_norm_(self.parameters, limit)
        *values, length = torch.cat([figures, norm[None]]).tolist()
        if not math.isfinite(sum(values) + length):
            self.model.load_state_dict(self.good)
            raise Diverged(self.stage, self.done, self.model)
        # Taken before the update: only weights that have given a finite loss count as good.
        if self.done % SNAPSHOT_STEPS == 0:
            self.good = _snapshot(self.model)
        factor = self.schedule.factor(self.done)
        for group, rate in zip(self.optimiser.param_groups, self.rates, strict=True):
            group["lr"] = rate * factor
        with mixed_precision(self.schedule, self.device):
            self.optimiser.step()
        self.done += 1
        self._report(dict(zip(terms, values, strict=False), gradient_norm=length), factor)
        return [share > 0 for share in values[len(terms) :]]

    def state_dict(self) -> dict[str, Any]:
        """Of all processes, which must call it together."""
        own = {"random": random_state(self.device), "clips": self.clips and self.clips.state()}
        return {
            "done": self.done,
            "weights": self.model.state_dict(),
            "optimiser": {} if self.finished else self.optimiser.state_dict()["state"],
            "good": {} if self.finished else self.good,
            "rows": self.rows,
            "unlogged": self.unlogged,
            "processes": self.ranks.exchange(own),
        }

    def begin(self, saved: dict[str, Any] | None) -> None:
        """Take up a checkpoint, or leave a first one: a stage that diverges may leave no other."""
        if saved is None:
            self.good = _snapshot(self.model)
            self.checkpoints.save(self.state_dict)
            return
        self.done, self.good, self.unlogged = saved["done"], saved["good"], saved["unlogged"]
        self.model.load_state_dict(saved["weights"])
        moments = {int(index): state for index, state in saved["optimiser"].items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        # A process that the earlier run did not have keeps the stream that it was just given.
        for own in saved["processes"][self.ranks.rank :][:1]:
            restore_random(own["random"], self.device)
            if self.clips:
                self.clips.restore(own["clips"])
        for row in saved["rows"]:
            self._log(row)
        if 0 < self.done < self.schedule.steps:
            progress.say(f"Continuing '{self.stage}' from step {self.done:,}.")

    def _report(self, figures: dict[str, float], factor: float) -> None:
        self.unlogged.append(figures)
        place = {"stage": self.stage, "step": self.done}
        if self.done % LOG_STEPS == 0 or self.finished:
            steps, self.unlogged = self.unlogged, []
            means = {name: sum(step[name] for step in steps) / len(steps) for name in figures}
            self._log(place | means | {"learning_rate": self.schedule.learning_rate * factor})
        interval = max(FEWEST_CHECK_STEPS, -(-self.schedule.steps // HELD_OUT_CHECKS))
        checked = self.done % interval == 0 and not self.finished and self.ranks.is_main
        if checked and (scores := self.checkpoints.held_out(self.model)):
            self._log(place | scores)

    def _log(self, row: dict[str, Any]) -> None:
        self.rows.append(row)
        self.checkpoints.log(**row)


def _snapshot(model: nn.Module) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in model.state_dict().items()}
