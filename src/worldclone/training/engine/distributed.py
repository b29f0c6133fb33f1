"""The processes that train one clone together (docs/scaling.md).

All run the same program on the same data and hold the same weights. Only inside `fit` do they draw
different batches. Rank 0 is the only one that touches the output folder.
"""

import atexit
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from worldclone.data.errors import InputError
from worldclone.models.devices import Device, choose_device
from worldclone.training.engine.serialization import as_tensor, pack, unpack

T = TypeVar("T")

# The others wait while rank 0 reads through the data of a run that it continues.
TIMEOUT = timedelta(hours=2)


@dataclass(frozen=True)
class DistributedContext:
    """This process's place among them. For a single process, no method changes anything."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def share(self, batch: int) -> int:
        """This process's part of a batch, rounded up."""
        return -(-batch // self.size)

    def gather(self, own: Tensor) -> Tensor:
        """(B, ...) → everyone's (size × B, ...), for a loss that all then compute alike."""
        if self.size == 1:
            return own
        parts = [own.new_empty(own.shape) for _ in range(self.size)]
        dist.all_gather(parts, own.detach().contiguous())
        if own.requires_grad:
            # Only this process can follow the gradient into its part, and `average` will divide it.
            parts[self.rank] = parts[self.rank] + self.size * (own - own.detach())
        return torch.cat(parts)

    def weigh(self, mean: Tensor, mask: Tensor) -> Tensor:
        """Scale a mean over `mask`, so that the average over ranks is the mean over all masks."""
        if self.size == 1:
            return mean
        counts = self.gather(mask.sum()[None].float())
        return mean * counts[self.rank] * self.size / counts.sum().clamp(min=1)

    def average(self, parameters: Sequence[Tensor], figures: Tensor) -> Tensor:
        """Average the parameters' gradients in place and the `figures` (N,), in one message."""
        if self.size == 1:
            return figures
        used = figures.new_tensor([p.grad is not None for p in parameters])
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        parts = [figures, used, *(gradient.flatten() for gradient in gradients)]
        dist.all_reduce(total := torch.cat(parts))
        figures, used, *means = total.div_(self.size).split([len(part) for part in parts])
        for parameter, share, mean in zip(parameters, used.tolist(), means, strict=True):
            # Momentum would move a parameter whose gradient is zero, but not one without any.
            if share:
                parameter.grad = torch.empty_like(parameter).copy_(mean.view(parameter.shape))
        return figures

    def exchange(self, own: T) -> list[T]:
        """Everyone's value, by rank. It holds what `pack` takes."""
        return [self._broadcast(own, rank) for rank in range(self.size)]

    def on_main(self, work: Callable[[], T]) -> T:
        """Rank 0 does `work`, and all get its result or its refusal."""
        if self.size == 1:
            return work()
        outcome: dict[str, Any] = {}
        try:
            outcome["result"] = work() if self.is_main else None
        except InputError as error:
            outcome["refusal"] = error.args
        outcome = self._broadcast(outcome)
        if "refusal" in outcome:
            raise InputError(*outcome["refusal"])
        return outcome["result"]

    @contextmanager
    def apart(self, stage: str, model: nn.Module) -> Iterator[None]:
        """Start from rank 0's weights, draw other random numbers, and end with its stream."""
        if self.size == 1:
            yield
            return
        weights = model.state_dict()
        tasks = self.exchange([stage, {name: value.shape for name, value in weights.items()}])
        if any(task != tasks[0] for task in tasks):
            raise InputError(
                f"stage '{stage}'",
                "the processes have come to different networks, since they round differently",
                "Give all the same kind of hardware, or train this method in one process.",
            )
        model.load_state_dict(self.on_main(lambda: weights))
        if not self.is_main:
            common = hashlib.sha256(torch.get_rng_state().numpy().tobytes()).digest()
            torch.manual_seed(int.from_bytes(common[:7]) + self.rank)
        try:
            yield
        except ArithmeticError:  # which all meet at the same step, and a method may get over
            restore_random(self.on_main(lambda: random_state(self.device)), self.device)
            raise
        restore_random(self.on_main(lambda: random_state(self.device)), self.device)

    def _broadcast(self, tree: Any, source: int = 0) -> Any:
        # PyTorch's own calls for objects would pickle them.
        if self.size == 1:
            return tree
        content = as_tensor(pack(tree if self.rank == source else None)).to(self.device)
        dist.broadcast(length := torch.tensor([len(content)], device=self.device), source)
        content = content if self.rank == source else content.new_empty(int(length))
        dist.broadcast(content, source)
        return unpack(content.cpu().numpy().tobytes())


def distributed_context(wanted: Device = None) -> DistributedContext:
    """The processes that `torchrun` started, or this one alone. The first call connects them."""
    device = choose_device(wanted)
    if "LOCAL_RANK" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1":
        return DistributedContext(device)
    from accelerate import PartialState  # which takes a second that one process need not spend

    ours = not dist.is_initialized()
    # Apple's GPU has no way to talk to other processes.
    state = PartialState(cpu=device.type in ("cpu", "mps"), timeout=TIMEOUT)
    if ours:
        atexit.register(state.destroy_process_group)
    device = torch.device("cpu") if state.device.type == "cpu" else state.device
    return DistributedContext(device, state.process_index, state.num_processes)


def random_state(device: torch.device) -> dict[str, Tensor]:
    """Of the CPU and of `device`, by their types."""
    state = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        state[device.type] = torch.get_device_module(device).get_rng_state(device)
    return state


def restore_random(state: dict[str, Tensor], device: torch.device) -> None:
    torch.set_rng_state(state["cpu"])
    if device.type != "cpu" and device.type in state:
        torch.get_device_module(device).set_rng_state(state[device.type], device)
