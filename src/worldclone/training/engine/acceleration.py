"""How the kernels of a training step are launched."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn

from worldclone.models.graphs import GRAPH_DEVICES
from worldclone.training.engine.loop import Schedule, mixed_precision

T = TypeVar("T")

Launch = Literal["eager", "graph", "compile"]
"""One by one; as a CUDA graph, where there is CUDA; or fused by `torch.compile` before that."""


def launched(
    forward: Callable[..., T], model: nn.Module, schedule: Schedule, launch: Launch
) -> Callable[..., T]:
    """`forward`, in mixed precision, and with its backward pass launched in the same way.

    It trains `model`, takes tensors of unchanging shapes, and never waits for the device.
    """
    device = next(model.parameters()).device
    inner = torch.compile(forward, dynamic=False) if launch == "compile" else forward

    def run(*batch: Tensor) -> T:
        with mixed_precision(schedule, device):
            return inner(*batch)

    return _graphed(run, model) if launch != "eager" and device.type in GRAPH_DEVICES else run


def _graphed(run: Callable[..., T], model: nn.Module) -> Callable[..., T]:
    # A graph passes gradients only to the parameters of the module that it was given.
    holder: Any = nn.ModuleList([model])
    holder.forward = run
    captured = False

    def replay(*batch: Tensor) -> T:
        nonlocal captured
        if not captured:
            # It swaps `holder.forward` for the graph, and keeps the samples as its input buffers.
            samples = tuple(tensor.clone() for tensor in batch)
            # Its trial passes must not use up random numbers: a resumed run repeats them.
            device = samples[0].device
            with torch.cuda.device(device), torch.random.fork_rng([device]):
                torch.cuda.make_graphed_callables(holder, samples, allow_unused_input=True)
            captured = True
        return holder(*batch)

    return replay
