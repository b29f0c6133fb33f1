"""Plain episodes: one `.npz` each, with `frames`, `actions` and optionally `poses`."""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from worldclone.data.episode import Actions, Episode, check_frames, check_steps
from worldclone.data.errors import InputError
from worldclone.data.frames import Size

MAX_BYTES_PER_FRAME = 64
"""For actions and poses: three float64 fit, with room to spare."""


@dataclass(frozen=True, eq=False)
class PlainFile:
    """An episode on disk, of which all but the frames has been read and checked."""

    path: Path
    size: Size
    actions: Actions
    has_poses: bool

    def read(self) -> Episode:
        with _opened(self.path) as archive:
            read = partial(_array, archive)
            poses = read("poses").astype(np.float64) if self.has_poses else None
            return Episode(np.ascontiguousarray(read("frames")), self.actions.copy(), poses)


def list_plain(folder: Path) -> list[PlainFile]:
    """The folder's episodes in natural order (2 before 10). Hidden files are not episodes."""
    paths = [p for p in folder.iterdir() if p.suffix.lower() == ".npz" and p.name[0] != "."]
    return [_describe(path) for path in sorted(paths, key=_natural)]


def _natural(path: Path) -> tuple[list[str | int], str]:
    pieces = re.split(r"(\d+)", path.name)
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], path.name


def _describe(path: Path) -> PlainFile:
    with _opened(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        if not {"frames", "actions"} <= set(names):
            raise InputError(
                path,
                f"it holds {', '.join(names) or 'nothing'}",
                "Save arrays named frames and actions: np.savez(path, frames=..., actions=...).",
            )
        shape, dtype = _header(archive, "frames")
        check_frames(path, shape, dtype)
        for name in sorted({"actions", "poses"} & set(names)):
            other, kind = _header(archive, name)
            if kind.hasobject or prod(other) * kind.itemsize > shape[0] * MAX_BYTES_PER_FRAME:
                raise InputError(
                    path,
                    f"the {name} are {kind} of shape {other}, for {shape[0]} frames",
                    "Save actions as integers of shape (T,) and poses as floats of (T+1, 3).",
                )
        actions = _array(archive, "actions")
        poses = _array(archive, "poses") if "poses" in names else None
    check_steps(path, shape[0], actions, poses)
    return PlainFile(path, (shape[1], shape[2]), actions.astype(np.int64), poses is not None)


def _header(archive: ZipFile, name: str) -> tuple[tuple[int, ...], np.dtype[np.generic]]:
    with archive.open(f"{name}.npy") as file:
        first = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
    return shape, dtype


def _array(archive: ZipFile, name: str) -> NDArray[Any]:
    with archive.open(f"{name}.npy") as file:
        array = npy.read_array(file, allow_pickle=False)
        # The zip's checksum is tested only at the end, which a damaged shape would stop short of.
        if file.read(1):
            raise ValueError(f"{name} is longer than its shape says")
        return array


@contextmanager
def _opened(path: Path) -> Iterator[ZipFile]:
    try:
        with ZipFile(path) as archive:
            yield archive
    except InputError:
        raise
    except (
        BadZipFile,
        EOFError,
        KeyError,
        OSError,
        RuntimeError,
        SyntaxError,
        TokenError,
        TypeError,
        ValueError,
        zlib.error,
    ) as error:
        raise InputError(
            path, f"it is not a readable .npz file ({error})", "Save it again, or move it away."
        ) from error
