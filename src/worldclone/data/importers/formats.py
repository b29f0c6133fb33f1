"""The table of formats, and telling which one a path holds."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from worldclone.data.errors import InputError
from worldclone.data.files import subfolders
from worldclone.data.importers import (
    airsim,
    arrays,
    donkeycar,
    dreamer_v2,
    dreamer_v3,
    folders,
    grwm_maze,
    grwm_minecraft,
    lerobot,
    memory_maze,
    minari,
    recorded,
    ros,
    stable_worldmodel,
    table,
    udacity,
)
from worldclone.data.importers.take import Options, Skipped, Take

SUGGESTED_FOLDERS = 20


class Format(Protocol):
    def recognises(self, source: Path) -> bool:
        """Decides from a glance at the source."""

    def takes(self, source: Path, options: Options) -> Iterator[Take | Skipped]:
        """Every episode in order. Its footage can be read until the next one is asked for."""


# The first that recognises a source gets it, so the particular stand before the general.
FORMATS: dict[str, Format] = {
    "recording": recorded,
    "lerobot": lerobot,
    "minari": minari,
    "grwm-maze": grwm_maze,
    "grwm-minecraft": grwm_minecraft,
    "donkeycar": donkeycar,
    "udacity": udacity.FORMAT,
    "airsim": airsim.FORMAT,
    "ros": ros,
    "folders": folders,
    "dreamer-v3": dreamer_v3,
    "memory-maze": memory_maze,
    "dreamer-v2": dreamer_v2,
    "npz": arrays,
    "stable-worldmodel": stable_worldmodel,
    "table": table,
}
LOGS = {"donkeycar", "udacity", "airsim", "ros", "table"}
WITH_COLUMNS = LOGS | {"folders", "lerobot"}


def recognise(source: Path) -> str | None:
    return next((name for name, module in FORMATS.items() if module.recognises(source)), None)


def unrecognised(source: Path) -> InputError:
    """Points one folder down, where a download or a training run often keeps its episodes."""
    inner = subfolders(source) if source.is_dir() else []
    found = [path.name for path in inner[:SUGGESTED_FOLDERS] if recognise(path)]
    if found:
        fix = f"Give one of its folders that does: {', '.join(found)}."
    else:
        fix = (
            "Give a folder with an .npz file for each episode, one with a folder of frames and "
            "actions.csv for each, or another format that `worldclone import --help` lists."
        )
    return InputError(source, "it holds no episodes in a known format", fix)
