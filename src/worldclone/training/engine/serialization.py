"""Nested tensors and JSON values as safetensors bytes, for checkpoints and other processes."""

import json
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

OUTLINE, TENSOR = "outline", "$tensor"


def pack(tree: Any) -> bytes:
    """As in JSON, tuples come back as lists and keys as text."""
    tensors: dict[str, Tensor] = {}

    def stow(tensor: Tensor) -> dict[str, Any]:
        # A product can round otherwise for a transposed matrix, so the order in memory is kept.
        order = sorted(range(tensor.ndim), key=tensor.stride().__getitem__, reverse=True)
        name = str(len(tensors))
        tensors[name] = tensor.detach().permute(order).to("cpu", copy=True).contiguous()
        return {TENSOR: name, "axes": [order.index(axis) for axis in range(tensor.ndim)]}

    outline = json.dumps(tree, default=stow).encode()
    return save(tensors | {OUTLINE: as_tensor(outline)})


def unpack(packed: bytes) -> Any:
    """The tree, with its tensors on the CPU."""
    tensors = load(packed)

    def fetch(entry: dict[str, Any]) -> Any:
        return tensors[entry[TENSOR]].permute(entry["axes"]).clone() if TENSOR in entry else entry

    return json.loads(tensors[OUTLINE].numpy().tobytes(), object_hook=fetch)


def as_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)
