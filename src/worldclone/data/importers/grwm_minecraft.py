"""The GRWM authors' Minecraft: `info.hdf5` with a table for each episode, and `obs/<episode>/`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from worldclone.data.files import natural
from worldclone.data.importers.grwm_maze import INFO, info_has
from worldclone.data.importers.hdf5 import open_hdf5, small
from worldclone.data.importers.media import picture_files, picture_series
from worldclone.data.importers.take import Options, Skipped, Take, pick_camera


def recognises(source: Path) -> bool:
    return info_has(source, "trajectories")


def takes(source: Path, options: Options) -> Iterator[Take | Skipped]:
    with open_hdf5(source / INFO) as info:
        for name in sorted(info["trajectories"], key=natural):
            folder = source / "obs" / str(int(name.rpartition("_")[2]))
            if not (series := folder.is_dir() and picture_series(folder)):
                yield Skipped(folder, "its frames are missing")
                continue
            steps = small(info["trajectories"][name]["data"])
            poses = np.column_stack([steps["x"], steps["y"], np.radians(steps["theta"])])
            footage = picture_files(series[pick_camera(folder, series, options.camera)])
            yield Take(folder, footage, steps["action"], "into", poses)
