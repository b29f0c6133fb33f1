"""Which device computes, and the one operation that not all of them have."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor

from worldclone.data.errors import InputError

Device = str | torch.device | None
"""None stands for CUDA if there is one, and else the CPU."""

OLDEST_TORCH_FOR_MPS = "2.13"
"""The first with a gradient for `grid_sample`."""


def choose_device(wanted: Device = None) -> torch.device:
    """Other accelerators than CUDA are never chosen unasked, as none has been measured."""
    if wanted is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    count = torch.accelerator.device_count() if accelerator else 0
    present = ["cpu", *(f"{accelerator}:{index}" for index in range(count))]
    advice = f"Choose from {', '.join(present)}."
    try:
        device = torch.device(wanted)
    except (RuntimeError, TypeError) as error:
        raise InputError("device", f"{wanted!r} is unknown", advice) from error
    if device.type == "cpu":
        return torch.device("cpu")
    if f"{device.type}:{device.index or 0}" not in present:
        raise InputError("device", f"PyTorch finds no {device} on this machine", advice)
    if device.type == "mps" and torch.__version__ < OLDEST_TORCH_FOR_MPS:
        raise InputError(
            "device", f"mps needs PyTorch {OLDEST_TORCH_FOR_MPS}", "Upgrade it, or choose cpu."
        )
    return device


@contextmanager
def float32_by_default() -> Iterator[None]:
    """Whatever default the caller has set. Weights are float32, and compiled loops read them so."""
    theirs = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(theirs)


def average_pool(values: Tensor, *size: int) -> Tensor:
    """Adaptive average pooling of the last one or two axes to `size`."""
    pool: Callable[..., Tensor] = F.adaptive_avg_pool1d if len(size) == 1 else F.adaptive_avg_pool2d
    uneven = any(old % new for old, new in zip(values.shape[-len(size) :], size, strict=True))
    if uneven and values.device.type not in ("cpu", "cuda"):  # Apple's GPU needs equal cells
        return pool(values.cpu(), size).to(values.device)
    return pool(values, size)
