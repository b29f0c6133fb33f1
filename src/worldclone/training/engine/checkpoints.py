"""The checkpoints of a run, one for each call of `fit` and for each stage that is run `once`.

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
from worldclone.training.engine.distributed import (
    DistributedContext,
    distributed_context,
    random_state,
    restore_random,
)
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

    def once(self, stage: str, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """The result of `work`, which may call `fit`, or the one that an earlier run saved. The
        log, the random state and the later checkpoints go on as if the work had been done."""
        if self.folder is None:
            return work()
        self._number += 1
        path, log, device = self._path(self._number), self.log, self.ranks.device
        saved = self.ranks.on_main(lambda: _load(path))
        if saved and saved.get("stage") == stage:
            self._number = saved["last"]
            restore_random(saved["random"], device)
            for row in saved["rows"]:
                log(**row)
            return saved["result"]
        rows: list[dict[str, Any]] = []

        def noting(**row: Any) -> None:
            rows.append(row)
            log(**row)

        self.log = noting
        try:
            result = work()
        finally:
            self.log = log
        after = {"last": self._number, "random": random_state(device), "rows": rows}
        self._write(path, {"stage": stage, "result": result} | after)
        return result

    def is_due(self) -> bool:
        return self.folder is not None and monotonic() >= self._due

    def save(self, state: Callable[[], dict[str, Any]]) -> None:
        """Called by all processes at the same step."""
        if self.folder is None:
            return
        start, content = monotonic(), {"start": self._start, "state": state()}
        self._write(self._path(self._number), content)
        self._due = monotonic() + max(INTERVAL_S, (monotonic() - start) / MAX_SAVING_SHARE)

    def _write(self, path: Path, content: dict[str, Any]) -> None:
        self.before_saving()
        if self.ranks.is_main:
            with atomic(path) as scratch:
                scratch.write_bytes(pack(content))

    def _read(self) -> dict[str, Any] | None:
        if content := _load(path := self._path(self._number)):
            if "start" in content and _alike(content["start"], self._start):
                return content["state"]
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


def _load(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    try:
        with reading(path, "checkpoint"):
            return dict(unpack(path.read_bytes()))
    except InputError as error:
        raise InputError(path, error.cause, "Remove it, to repeat that stage.") from error


def _alike(then: dict[str, Any], now: dict[str, Any]) -> bool:
    same = (then["stage"], then["shapes"]) == (now["stage"], now["shapes"])
    return same and np.allclose(then["sizes"], now["sizes"], ROUNDING, 1e-6, equal_nan=True)
