"""A clone as ONNX graphs, for programs that have no PyTorch."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from worldclone import progress
from worldclone.apps.planning.search import choices_of
from worldclone.clone import Clone, CloneState
from worldclone.extras import needing
from worldclone.models.parts import Part

STEP, DECODE, STARTS, FACTS, EXAMPLE = (
    "step.onnx", "decode.onnx", "starts.npz", "clone.json", "example.py",
)  # fmt: skip
OPSET = 20
TRACED_WALKERS = 3
"""With one, the exporter would take the batch size for fixed."""
CHECKED_WALKERS, CHECKED_STEPS = 8, 8


def write_onnx(clone: Clone, starts: CloneState, folder: Path) -> dict[str, Any]:
    """The step, the decoder, the start states and an example → what `clone.json` holds."""
    with needing("export", "onnx"):
        import onnxruntime  # noqa: F401
        import onnxscript  # noqa: F401
    info = clone.info
    _write_graphs(clone, folder)
    np.savez_compressed(folder / STARTS, **as_inputs(starts))
    described = {"method", "dynamics", "size", "actions", "action_names", "action_bounds"}
    facts = info.model_dump(mode="json", include=described)
    facts |= {"max_difference_grey_levels": _difference(clone, folder)}
    (folder / FACTS).write_text(json.dumps(facts, indent=1), encoding="utf-8")
    example = files(__package__).joinpath(EXAMPLE).read_text(encoding="utf-8")
    if info.action_shape:
        vector = np.zeros(info.action_shape).clip(*np.transpose(info.action_bounds)).tolist()
        example = example.replace("np.array([0])", f"np.float32([{vector}])")
    (folder / EXAMPLE).write_text(example, encoding="utf-8")
    return facts


class _Graph(nn.Module):
    """A function of tensors, with the part whose weights it uses."""

    def __init__(self, part: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.part, self.function = part, function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


def _write_graphs(clone: Clone, folder: Path) -> None:
    traced = clone.spawn(TRACED_WALKERS)
    clone.decode(traced)
    for part in clone.codec.modules():
        if isinstance(part, Part):
            part.prepare_export()
    state = {name: value.contiguous().clone() for name, value in traced.tensors.items()}
    action = torch.from_numpy(_some_actions(clone, TRACED_WALKERS, 0)[1])

    def step(*inputs: Tensor) -> tuple[Tensor, ...]:
        following = clone.dynamics.step(dict(zip(state, inputs[:-1], strict=True)), inputs[-1])
        return tuple(following[name].clone() for name in state)

    inputs = {f"state_{name}": value for name, value in state.items()} | {"action": action}
    graphs = {
        STEP: (_Graph(clone.dynamics, step), inputs, [f"next_{name}" for name in state]),
        DECODE: (_Graph(clone.codec, clone.codec.decode), {"latent": state["latent"]}, ["frame"]),
    }
    for file in progress.track(graphs, "exporting"):
        graph, given, outputs = graphs[file]
        with _quietly():
            program = torch.onnx.export(
                graph.eval(),
                tuple(given.values()),
                input_names=list(given),
                output_names=outputs,
                dynamic_shapes=(({0: "batch"},) * len(given),),
                opset_version=OPSET,
                verbose=False,
            )
        assert program is not None
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, which would give this machine's paths away
        program.save(folder / file, external_data=False)


def _difference(clone: Clone, folder: Path) -> int:
    """The most that any pixel differs, over a few walks that each side takes on its own."""
    from onnxruntime import InferenceSession

    step, decode = (InferenceSession(folder / file) for file in (STEP, DECODE))
    ours = clone.spawn(CHECKED_WALKERS)
    theirs, difference = as_inputs(ours), 0
    for time in range(CHECKED_STEPS):
        actions, indices = _some_actions(clone, CHECKED_WALKERS, time)
        ours = clone.step(ours, actions)
        theirs = dict(zip(theirs, step.run(None, theirs | {"action": indices}), strict=True))
        [frames] = decode.run(None, {"latent": theirs["state_latent"]})
        difference = max(difference, np.abs(frames.astype(int) - clone.decode(ours)).max().item())
    return difference


def _some_actions(clone: Clone, count: int, seed: int) -> tuple[Any, Any]:
    """As the clone takes them, and as the graph does."""
    choices = choices_of(clone)
    rows = np.random.default_rng(seed).integers(len(choices), size=count)
    return choices[rows], choices[rows] if clone.info.action_shape else rows


def as_inputs(state: CloneState) -> dict[str, Any]:
    return {f"state_{name}": value.cpu().numpy() for name, value in state.tensors.items()}


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own workings, such as that torchvision is missing."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
