"""Repeated work as CUDA graphs: one launch in the place of hundreds."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

T = TypeVar("T")
Step = Callable[[dict[str, Tensor], Tensor], dict[str, Tensor]]

KEPT_GRAPHS = 8
WARM_UP_CALLS = 2
"""Libraries set themselves up on first use, which a graph cannot record."""
GRAPH_DEVICES = {"cuda"}


class Replayed(Generic[T]):
    """`work`, which reads the same tensors at every call and never waits for the device.

    On CUDA, all calls but the first few replay a graph, and so overwrite their last result.
    """

    def __init__(self, work: Callable[[], T], device: torch.device) -> None:
        self._work, self._device, self._calls = work, device, 0

    def __call__(self) -> T:
        self._calls += 1
        if self._device.type not in GRAPH_DEVICES or self._calls <= WARM_UP_CALLS:
            return self._work()
        with torch.cuda.device(self._device):
            if self._calls == WARM_UP_CALLS + 1:
                self._graph = torch.cuda.CUDAGraph()
                # Other threads, such as NCCL's, may go on using the device.
                with torch.cuda.graph(
                    self._graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"
                ):
                    self._result = self._work()
            self._graph.replay()
        return self._result


def graphed(step: Step, owner: nn.Module) -> Step:
    """`step`, which reads the tensors of `owner` and never waits for the device."""

    @lru_cache(KEPT_GRAPHS)
    def graph_for(layout: object) -> _StepGraph:
        return _StepGraph(step)

    def replay(state: dict[str, Tensor], action: Tensor) -> dict[str, Tensor]:
        if action.device.type not in GRAPH_DEVICES or torch.is_grad_enabled():
            return step(state, action)
        # A graph holds addresses, so it is of no use once the weights have moved.
        addresses = tuple(t.data_ptr() for t in chain(owner.parameters(), owner.buffers()))
        return graph_for((action.shape, action.dtype, addresses))(state, action)

    return replay


class _StepGraph:
    """Copies each state into the buffers that its graph reads, and the result out again."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._run: Replayed[dict[str, Tensor]] | None = None

    # Tensors that are made in inference mode could not be written to outside it.
    @torch.inference_mode(False)
    @torch.no_grad()
    def __call__(self, state: dict[str, Tensor], action: Tensor) -> dict[str, Tensor]:
        if self._run is None:
            self._state = {name: value.clone() for name, value in state.items()}
            self._action = action.clone()
            self._run = Replayed(partial(self._step, self._state, self._action), action.device)
        for name, buffer in self._state.items():
            buffer.copy_(state[name])
        self._action.copy_(action)
        return {name: buffer.clone() for name, buffer in self._run().items()}
