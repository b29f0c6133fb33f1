"""The GRWM authors' mazes: `info.hdf5` with every step, and `obs/<episode>.npy`."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from worldclone.data.files import reading
from worldclone.data.importers.hdf5 import open_hdf5, small
from worldclone.data.importers.take import Options, Skipped, Take, sliced

INFO = "info.hdf5"


def recognises(source: Path) -> bool:
    return info_has(source, "trajectory_indices")


def info_has(source: Path, key: str) -> bool:
    if not (source / INFO).is_file():
        return False
    with open_hdf5(source / INFO) as info:
        return key in info


def takes(source: Path, options: Options) -> Iterator[Take | Skipped]:
    with open_hdf5(source / INFO) as info:
        for index, (start, stop) in enumerate(pairwise(small(info["trajectory_indices"]).tolist())):
            path = source / "obs" / f"{index}.npy"
            if not path.exists():
                yield Skipped(path, "its frames are missing")
                continue
            with reading(path, ".npy file"):
                frames = np.lib.format.open_memmap(path, "r")
            x, y, degrees, actions = small(info["steps"], start, stop).T
            poses = np.column_stack([x, y, np.radians(degrees)])
            yield Take(path, sliced(frames), actions, "into", poses)
