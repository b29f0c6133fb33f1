"""Steps of a rollout as CUDA graphs: one launch in the place of hundreds."""

from collections.abc import Callable
from functools import lru_cache
from itertools import chain

import torch
from torch import Tensor, nn

Step = Callable[[dict[str, Tensor], Tensor], dict[str, Tensor]]

KEPT_GRAPHS = 8
WARM_UP_CALLS = 3
GRAPH_DEVICES = {"cuda"}


def graphed(step: Step, owner: nn.Module) -> Step:
    """`step`, which reads the tensors of `owner` and never waits for the device."""

    @lru_cache(KEPT_GRAPHS)
    def graph_for(layout: object) -> _Graph:
        return _Graph(step)

    def replay(state: dict[str, Tensor], action: Tensor) -> dict[str, Tensor]:
        if action.device.type not in GRAPH_DEVICES or torch.is_grad_enabled():
            return step(state, action)
        # A graph holds addresses, so it is of no use once the weights have moved.
        addresses = tuple(t.data_ptr() for t in chain(owner.parameters(), owner.buffers()))
        return graph_for((action.shape, action.dtype, addresses))(state, action)

    return replay


class _Graph:
    """Recorded at the first call. It reads and writes the same buffers every time."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, state: dict[str, Tensor], action: Tensor) -> dict[str, Tensor]:
        self._graph = self._graph or self._record(state, action)
        for name, buffer in self._state.items():
            buffer.copy_(state[name])
        self._action.copy_(action)
        self._graph.replay()
        return {name: buffer.clone() for name, buffer in self._result.items()}

    # Tensors that are made in inference mode could not be written to outside it.
    @torch.inference_mode(False)
    @torch.no_grad()
    def _record(self, state: dict[str, Tensor], action: Tensor) -> torch.cuda.CUDAGraph:
        self._state = {name: value.clone() for name, value in state.items()}
        self._action = action.clone()
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):  # libraries set themselves up on first use
            for _ in range(WARM_UP_CALLS):
                self._step(self._state, self._action)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            self._result = self._step(self._state, self._action)
        return graph
