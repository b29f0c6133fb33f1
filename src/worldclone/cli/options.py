"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

DATA_HELP = "A recording, or a folder with one .npz file for each episode."
Clones = Annotated[list[Path], Argument(metavar="CLONE...", help="Clone files, or their folders.")]
OneClone = Annotated[Path, Argument(help="A clone's file, or its folder.")]
MaxSteps = Annotated[int, Option(help="The most actions on the way to a goal.")]
Trust = Annotated[
    bool, Option("--trust", help="Start a gym: or minecraft: world that the clone's file names.")
]
Context = Annotated[int, Option(help="True frames that a clone sees before it is on its own.")]
Device = Annotated[
    str | None, Option(help="cpu, cuda, cuda:1, mps, …", show_default="CUDA if present, else cpu")
]
Json = Annotated[bool, Option("--json", help="Print JSON instead of text.")]
