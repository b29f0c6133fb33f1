"""Losses and held-out rollouts as JSON lines, and for TensorBoard."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from worldclone.data.errors import InputError
from worldclone.data.files import unwritable
from worldclone.extras import install_command

LOG, BOARD = "log.jsonl", "tensorboard"
SUFFIX = ".worldclone"
"""Tells our event files from others."""


class Log(Protocol):
    def __call__(self, *, stage: str, step: int, **figures: float) -> None: ...


def no_log(**row: Any) -> None:
    pass


def require_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise InputError(
            "tensorboard", "it is not installed", f"Run: {install_command('tensorboard')}"
        )


@contextmanager
def open_log(folder: Path, tensorboard: bool) -> Iterator[Log]:
    """An empty log. A continued run writes its earlier rows again, so none is missing or twice."""
    with ExitStack() as stack:
        lines = stack.enter_context((folder / LOG).open("wb", buffering=0))
        board = None
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            for events in (folder / BOARD).glob(f"events.out.tfevents.*{SUFFIX}"):
                events.unlink()
            board = stack.enter_context(SummaryWriter(folder / BOARD, filename_suffix=SUFFIX))

        def log(*, stage: str, step: int, **figures: float) -> None:
            try:
                lines.write(f"{json.dumps({'stage': stage, 'step': step} | figures)}\n".encode())
            except OSError as error:
                raise unwritable(folder / LOG, error) from error
            if board is not None:
                for name, value in figures.items():
                    board.add_scalar(f"{stage}/{name}", value, step)

        yield log
