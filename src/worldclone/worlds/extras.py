"""Importing simulators that may be missing, or may lack OpenGL."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

from worldclone.data.errors import InputError
from worldclone.extras import needing


@contextmanager
def starting(world: str, extra: str, libraries: str) -> Iterator[None]:
    """Turn a failure to import a simulator or open its display into advice."""
    # Mesa's threads outlive every context, and a fork of this process would wait for them for ever.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    try:
        # The old `gym` prints a notice when imported.
        with needing(world, extra), redirect_stderr(io.StringIO()):
            yield
    except InputError:
        raise
    except Exception as error:  # each OpenGL binding fails with an exception type of its own
        raise InputError(
            world,
            f"OpenGL did not start ({type(error).__name__}: {error})",
            f"On Debian or Ubuntu, run: sudo apt-get install {libraries}",
        ) from error
