"""Opening the data that a command is given, with advice where it has to be imported first."""

from pathlib import Path
from shlex import quote

from worldclone.data.errors import InputError
from worldclone.data.files import PathLike, user_path
from worldclone.data.recording import Recording


def as_recording(data: Recording | PathLike) -> Recording:
    """Open `data`. If it needs importing first, the refusal says so."""
    if isinstance(data, Recording):
        return data
    try:
        return Recording(data)
    except InputError as error:
        if advice := _import_advice(user_path(data)):
            raise InputError(error.source, error.cause, advice) from error
        raise


def _import_advice(source: Path) -> str | None:
    """The command that makes a recording of what is none, if there is one."""
    # Imported here, so that opening a recording does not wait for the video and picture decoders.
    from worldclone.data.importers.actions import ALIGNMENT_HELP, AlignmentNeeded
    from worldclone.data.importers.formats import recognise
    from worldclone.data.importers.plan import Request, make_plan

    command = f"worldclone import {quote(str(source))} NEW_FOLDER"
    try:
        found = recognise(source)
        if found in (None, "recording"):
            return None
        if found == "npz":  # for which the refusal itself is otherwise the better message
            make_plan(Request(source, "npz"), scan=False)
    except AlignmentNeeded:
        return f"Convert it first: `{command}`, with {ALIGNMENT_HELP}."
    except (InputError, OSError):
        return None
    return f"Convert it first ({found} format): `{command}`."
