"""The checkpoints of a run, one for each call of `fit`.

A run that is continued starts again from the top. All that lies between the calls is repeated, and
each call takes up its own checkpoint, which for a finished stage leaves nothing to do.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
from torch import nn

from worldclone import progress
from worldclone.data.errors import InputError
from worldclone.data.files import atomic, reading
from worldclone.training.engine.distributed import DistributedContext, distributed_context
from worldclone.training.engine.logs import Log, no_log
from worldclone.training.engine.serialization import pack, unpack

CHECKPOINT_FILES = "[0-9][0-9][0-9].safetensors"
INTERVAL_S = 10.0
MAX_SAVING_SHARE = 0.02
"""Of the time. A large network, or a slow disk, lengthens the interval."""
ROUNDING = 1e-2
"""How far other hardware may move the start of a stage, and still leave its checkpoint of use."""


@dataclass
class CheckpointManager:
    """Without a folder it keeps nothing."""

    ranks: DistributedContext
    folder: Path | None = None
    log: Log = no_log
    before_saving: Callable[[], None] = lambda: None
    held_out: Callable[[nn.Module], dict[str, float] | None] = lambda model: None
    """Scores the model in training, in a stage where that makes a whole clone."""
    _number: int = 0
    _start: dict[str, Any] = field(default_factory=dict)
    _due: float = 0.0

    def begin(self, stage: str, model: nn.Module) -> dict[str, Any] | None:
        """Start the next stage. Returns what an earlier run last saved of it."""
        if self.folder is None:
            return None
        self._number += 1
        tensors = dict(model.named_parameters()) | dict(model.named_buffers())
        self._start = {
            "stage": stage,
            "shapes": {name: list(tensor.shape) for name, tensor in tensors.items()},
            "sizes": [tensor.detach().float().abs().mean().item() for tensor in tensors.values()],
        }
        self._due = monotonic() + INTERVAL_S
        return self.ranks.on_main(self._read)

    def is_due(self) -> bool:
        return self.folder is not None and monotonic() >= self._due

    def save(self, state: Callable[[], dict[str, Any]]) -> None:
        """Called by all processes at the same step."""
        if self.folder is None:
            return
        start, content = monotonic(), {"start": self._start, "state": state()}
        self.before_saving()
        if self.ranks.is_main:
            with atomic(self._path(self._number)) as scratch:
                scratch.write_bytes(pack(content))
        self._due = monotonic() + max(INTERVAL_S, (monotonic() - start) / MAX_SAVING_SHARE)

    def _read(self) -> dict[str, Any] | None:
        if (path := self._path(self._number)).exists():
            try:
                with reading(path, "checkpoint"):
                    content = unpack(path.read_bytes())
                    if _alike(content["start"], self._start):
                        return content["state"]
            except InputError as error:
                raise InputError(path, error.cause, "Remove it, to repeat that stage.") from error
            progress.say(f"Warning: {path} does not fit this run, so its stage starts anew.")
        # Later stages were built on weights that this one will now replace.
        for stale in path.parent.glob(CHECKPOINT_FILES):
            if stale.name >= path.name:
                stale.unlink()
        return None

    def _path(self, number: int) -> Path:
        assert self.folder is not None
        return self.folder / f"{number:03d}.safetensors"


_CURRENT: ContextVar[CheckpointManager | None] = ContextVar("checkpoints", default=None)


def current_checkpoints() -> CheckpointManager:
    return _CURRENT.get() or CheckpointManager(distributed_context())


@contextmanager
def checkpointing(checkpoints: CheckpointManager) -> Iterator[None]:
    """Make it keep the checkpoints of every `fit` in the block."""
    token = _CURRENT.set(checkpoints)
    try:
        yield
    finally:
        _CURRENT.reset(token)


@contextmanager
def deferred_stops(wanted: bool) -> Iterator[list[int]]:
    """Hold back Ctrl-C and SIGTERM, and yield the list of those that came. A second Ctrl-C acts.

    They act when the block ends, as an exception. A program's own handlers are left alone.
    """
    usual: dict[int, Any] = {
        signal.SIGINT: signal.default_int_handler,
        signal.SIGTERM: signal.SIG_DFL,
    }
    able = wanted and threading.current_thread() is threading.main_thread()
    held = [number for number in usual if able and signal.getsignal(number) is usual[number]]
    came: list[int] = []

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in came:
            raise KeyboardInterrupt
        came.append(number)

    try:
        for number in held:
            signal.signal(number, note)
        yield came
    finally:
        for number in held:
            signal.signal(number, usual[number])
    if came:
        raise KeyboardInterrupt if came[0] == signal.SIGINT else SystemExit(128 + came[0])


def _alike(then: dict[str, Any], now: dict[str, Any]) -> bool:
    same = (then["stage"], then["shapes"]) == (now["stage"], now["shapes"])
    return same and np.allclose(then["sizes"], now["sizes"], ROUNDING, 1e-6, equal_nan=True)
