"""One `.npz` file for each episode, under any usual names and in any usual layout."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from worldclone.data.errors import InputError
from worldclone.data.importers.take import Footage, Options, Take, pick_camera, piece_rows
from worldclone.data.npz import Archive, npz_files, open_npz

FRAME_KEYS = (
    *("frames", "frame", "images", "image", "imgs", "img", "rgb", "pixels", "video", "pov"),
    *("observations", "observation", "obs"),
)
ACTION_KEYS = ("actions", "action", "acts", "act", "a")
POSE_KEYS = ("poses", "pose")


def recognises(source: Path) -> bool:
    return bool(npz_files(source))


def takes(source: Path, options: Options) -> Iterator[Take]:
    for path in npz_files(source):
        with open_npz(path) as archive:
            actions, poses = _key(archive, ACTION_KEYS), _key(archive, POSE_KEYS)
            if actions is None:
                raise InputError(
                    path,
                    f"it holds {', '.join(archive.names) or 'nothing'}, but no actions",
                    "Name the arrays: np.savez(path, frames=..., actions=...).",
                )
            remarks = []
            if poses is not None and archive.header(poses).shape[1:] != (3,):
                poses = None
                remarks.append("The poses are left out, as they are not x, y and a heading.")
            yield Take(
                path,
                footage(archive, options.camera),
                archive.small(actions),
                poses=None if poses is None else archive.small(poses).astype(np.float64),
                remarks=remarks,
            )


def footage(archive: Archive, camera: str | None) -> Footage:
    name = camera_key(archive, camera)
    shape, _, dtype = archive.header(name)
    return Footage(shape, dtype, lambda: archive.pieces(name, piece_rows(shape)))


def camera_key(archive: Archive, camera: str | None) -> str:
    """The array that the user named, or has a usual name, or is the only one shaped as frames."""
    headers = {name: archive.header(name) for name in archive.names}
    found = [name for name, h in headers.items() if len(h.shape) in (3, 4) or h.dtype.hasobject]
    usual = _key(archive, FRAME_KEYS, found) or (None if found else _key(archive, FRAME_KEYS))
    if camera is None and usual is not None:
        return usual
    return pick_camera(archive.path, [n for n in found if not headers[n].dtype.hasobject], camera)


def first_names(source: Path) -> set[str]:
    """The arrays in the first `.npz` file, by which other projects' files are recognised."""
    for path in npz_files(source)[:1]:
        with open_npz(path) as archive:
            return set(archive.names)
    return set()


def _key(archive: Archive, usual: tuple[str, ...], among: list[str] | None = None) -> str | None:
    names = {name.lower(): name for name in (archive.names if among is None else among)}
    return next((names[key] for key in usual if key in names), None)
