"""Memory Maze's offline data: an `.npz` file for each episode, each with the last action."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from worldclone.data.importers.arrays import first_names, footage
from worldclone.data.importers.take import Options, Take
from worldclone.data.npz import npz_files, open_npz


def recognises(source: Path) -> bool:
    # A learner's replay holds the same observations, beside its own marks and with its own timing.
    names = first_names(source)
    return {"image", "action", "agent_pos", "agent_dir"} <= names and "is_first" not in names


def takes(source: Path, options: Options) -> Iterator[Take]:
    for path in npz_files(source):
        with open_npz(path) as archive:
            facing = archive.small("agent_dir")
            poses = np.column_stack([archive.small("agent_pos"), np.arctan2(*facing.T[::-1])])
            layout = None
            if "maze_layout" in archive.names:  # stored once, or again for every step
                cells = archive.small("maze_layout")
                layout = cells.reshape(-1, *cells.shape[-2:])[0].astype(bool).tobytes()
            actions = archive.small("action")
            yield Take(path, footage(archive, options.camera), actions, "into", poses, layout)
