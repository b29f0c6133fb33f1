"""The table of formats, and telling which one a path holds."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from worldclone.data.errors import InputError
from worldclone.data.files import visible
from worldclone.data.importers import (
    arrays,
    dreamer_v2,
    dreamer_v3,
    folders,
    grwm_maze,
    grwm_minecraft,
    lerobot,
    memory_maze,
    minari,
    recorded,
    stable_worldmodel,
)
from worldclone.data.importers.take import Skipped, Take

SUGGESTED_FOLDERS = 20


class Format(Protocol):
    def recognises(self, source: Path) -> bool:
        """Decides from a glance at the source."""

    def takes(self, source: Path, camera: str | None) -> Iterator[Take | Skipped]:
        """Every episode in order. Its footage can be read until the next one is asked for."""


# The first that recognises a source gets it, so the particular stand before the general.
FORMATS: dict[str, Format] = {
    "recording": recorded,
    "lerobot": lerobot,
    "minari": minari,
    "grwm-maze": grwm_maze,
    "grwm-minecraft": grwm_minecraft,
    "folders": folders,
    "memory-maze": memory_maze,
    "dreamer-v3": dreamer_v3,
    "dreamer-v2": dreamer_v2,
    "npz": arrays,
    "stable-worldmodel": stable_worldmodel,
}


def recognise(source: Path) -> str | None:
    return next((name for name, module in FORMATS.items() if module.recognises(source)), None)


def unrecognised(source: Path) -> InputError:
    """Points one folder down, where a download or a training run often keeps its episodes."""
    inner = [path for path in visible(source) if path.is_dir()] if source.is_dir() else []
    found = [path.name for path in inner[:SUGGESTED_FOLDERS] if recognise(path)]
    if found:
        fix = f"Give one of its folders that does: {', '.join(found)}."
    else:
        fix = (
            "Give a folder with an .npz file for each episode, one with a folder of frames and "
            "actions.csv for each, or another format that `worldclone import --help` lists."
        )
    return InputError(source, "it holds no episodes in a known format", fix)
