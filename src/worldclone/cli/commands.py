"""Each command passes its options to the library call of its name, which imports what it needs."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

from typer import Exit, Option, Typer

import worldclone
from worldclone.cli import data, measuring, training, using

app = Typer(
    help=worldclone.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

COMMANDS: dict[str, Callable[..., None]] = {
    "demo": measuring.demo,
    "record": data.record,
    "import": data.import_data,
    "train": training.train,
    "evaluate": measuring.evaluate,
    "rollout": measuring.rollout,
    "reproduce": measuring.reproduce,
    "play": using.play,
    "plan": using.plan,
    "navigate": using.navigate,
    "export": using.export,
    "inspect": data.inspect,
}
for name, command in COMMANDS.items():
    app.command(name)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"worldclone {version('worldclone')}")
        raise Exit


@app.callback()
def _options(
    _: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Holds the options that come before a command."""
