"""The `worldclone` command (docs/commands.md)."""

import sys
from io import TextIOWrapper

from worldclone.cli.commands import app
from worldclone.data.errors import InputError

BAD_INPUT_STATUS = 2


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit. Typer itself turns Ctrl-C into a quiet status 130."""
    if isinstance(sys.stdout, TextIOWrapper):  # on Windows, a redirected one cannot encode "≥"
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="worldclone")
    except InputError as error:
        _refuse(error)
    except OSError as error:
        if error.filename is None:
            raise
        _refuse(InputError(error.filename, str(error.strerror), "Check the path and its rights."))


def _refuse(error: InputError) -> None:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(BAD_INPUT_STATUS)
