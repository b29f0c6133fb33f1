"""Keeping two commands from writing one folder."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from worldclone.data.errors import InputError
from worldclone.data.files import LOCK_NAME, make_folder, unwritable


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Make `folder` if need be and hold it, or refuse at once if another command does.

    The system frees it when the process ends, however that happens. Only a kill leaves the lock's
    file behind. A folder that was made here is removed again if it stays empty.
    """
    is_new = not folder.exists()
    make_folder(folder)
    try:
        held = FileLock(folder / LOCK_NAME).acquire(timeout=0)
    except Timeout as error:
        raise InputError(
            folder, "another command is writing it", "Wait for it to end, or choose another folder."
        ) from error
    except OSError as error:
        raise unwritable(folder, error) from error
    try:
        with held:
            try:
                yield
            finally:
                # Safe while it is held, as filelock tries anew if it wins a file without a name.
                with suppress(OSError):  # Windows refuses, and removes it on release
                    (folder / LOCK_NAME).unlink()
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()
