"""What to tell a user who lacks an optional package."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import requires

from worldclone.data.errors import InputError


def install_command(extra: str) -> str:
    """It names the extra's own packages, since no package index holds this project."""
    lines = (line.partition(";") for line in requires("worldclone") or ())
    wanted = [f'"{name}"' for name, _, marker in lines if f"'{extra}'" in marker]
    return f"pip install {' '.join(wanted)}"


@contextmanager
def needing(source: str, extra: str) -> Iterator[None]:
    """Turn a missing package into advice."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            source, f"the package {error.name} is not installed", f"Run: {install_command(extra)}"
        ) from error
