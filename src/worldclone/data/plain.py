"""Plain episodes: one `.npz` each, with `frames`, `actions` and optionally `poses`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from worldclone.data.episode import (
    MAX_ACTION_WIDTH,
    Actions,
    Episode,
    Frames,
    as_stored,
    check_frames,
    check_steps,
    spells_numbers,
)
from worldclone.data.errors import InputError
from worldclone.data.frames import Size
from worldclone.data.npz import npz_files, open_npz

MAX_BYTES_PER_FRAME = 8 * MAX_ACTION_WIDTH
"""For actions and poses."""


@dataclass(frozen=True, eq=False)
class PlainFile:
    """An episode on disk, of which all but the frames has been read and checked."""

    path: Path
    size: Size
    actions: Actions
    has_poses: bool
    origins: tuple[str, ...] = ()

    def read(self) -> Episode:
        with open_npz(self.path) as archive:
            poses = archive.whole("poses").astype(np.float64) if self.has_poses else None
            frames = np.ascontiguousarray(archive.whole("frames"))
            known = "height_pitch" in archive.names
            rest = archive.small("height_pitch").astype(np.float64) if known else None
        episode = Episode(frames, self.actions.copy(), poses, height_pitch=rest)
        episode.check(self.path)
        return episode

    def fingerprint(self) -> str:
        return self.read().fingerprint()

    def first_frames(self, count: int) -> Frames:
        with open_npz(self.path) as archive:
            return next(archive.pieces("frames", count))


def list_plain(folder: Path) -> list[PlainFile]:
    """The folder's episodes in natural order (2 before 10). Hidden files are not episodes."""
    files = [describe_plain(path) for path in npz_files(folder)]
    # Taken as vectors, these would train, but no pose method would accept them.
    if files and all(file.actions.ndim == 2 and spells_numbers(file.actions) for file in files):
        raise InputError(
            files[0].path,
            "the actions are one-hot, or a column of whole numbers",
            "Save them as integers of shape (T,).",
        )
    return files


def describe_plain(path: Path) -> PlainFile:
    with open_npz(path) as archive:
        names = archive.names
        if not {"frames", "actions"} <= set(names):
            raise InputError(
                path,
                f"it holds {', '.join(names) or 'nothing'}",
                "Save arrays named frames and actions: np.savez(path, frames=..., actions=...).",
            )
        shape, _, dtype = archive.header("frames")
        check_frames(path, shape, dtype)
        for name in sorted({"actions", "poses"} & set(names)):
            other = archive.header(name)
            if other.dtype.hasobject or other.nbytes > shape[0] * MAX_BYTES_PER_FRAME:
                raise InputError(
                    path,
                    f"the {name} are {other.dtype} of shape {other.shape}, for {shape[0]} frames",
                    "Save actions as integers of shape (T,) and poses as floats of (T+1, 3).",
                )
        actions = archive.small("actions")
        poses = archive.small("poses") if "poses" in names else None
    check_steps(path, shape[0], actions, poses)
    return PlainFile(path, (shape[1], shape[2]), as_stored(actions), poses is not None)
