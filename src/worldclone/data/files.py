"""Writing files so that a failure leaves nothing half-made and nothing lost."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from worldclone.data.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which takes its place if the block succeeds."""
    scratch = path.with_name(f".{os.getpid()}.partial.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(path, error) from error


def refuse_existing(path: Path) -> None:
    """Refuse a path that holds anything, since writing there would destroy it."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(path, "it already exists", "Choose another path, or remove it first.")


def make_folder(path: Path) -> None:
    """Called before long work, so that a bad output path is found at once."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise unwritable(path, error) from error


def unwritable(path: Path, error: OSError) -> InputError:
    cause = os.strerror(error.errno) if error.errno else error
    return InputError(
        path, f"it cannot be written ({cause})", "Check the path, its rights and the free space."
    )
