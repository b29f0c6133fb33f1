"""Reading `.npz` files header first, so that nothing huge is unpacked and nothing is unpickled."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from worldclone.data.errors import InputError
from worldclone.data.files import reading, visible

MAX_SMALL_ARRAY_BYTES = 1 << 29
"""For what is read in one piece: an episode's actions or poses."""


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


class Archive:
    """An open `.npz` file."""

    def __init__(self, path: Path, members: ZipFile) -> None:
        self.path, self._members = path, members
        self.names = [name.removesuffix(".npy") for name in members.namelist()]

    def header(self, name: str) -> Header:
        with self._members.open(f"{name}.npy") as file:
            return _header(file)

    def small(self, name: str) -> NDArray[Any]:
        """An array that is not frames."""
        header = self.header(name)
        if header.nbytes > MAX_SMALL_ARRAY_BYTES:
            raise InputError(
                self.path,
                f"{name} has shape {header.shape}, past {MAX_SMALL_ARRAY_BYTES >> 20} MiB",
                "Split the episode.",
            )
        return self.whole(name)

    def whole(self, name: str) -> NDArray[Any]:
        if self.header(name).dtype.hasobject:
            raise InputError(
                self.path,
                f"{name} is an object array, which would have to be unpickled",
                "Save one array of numbers: np.stack(items).",
            )
        with self._members.open(f"{name}.npy") as file:
            array = npy.read_array(file, allow_pickle=False)
            _check_end(file, name)
            return array

    def pieces(self, name: str, rows: int) -> Iterator[NDArray[Any]]:
        """The array, so many rows at a time."""
        with self._members.open(f"{name}.npy") as file:
            shape, fortran_order, dtype = _header(file)
            if fortran_order:  # its rows are not stored one after another
                array = self.whole(name)
                yield from (array[start : start + rows] for start in range(0, shape[0], rows))
                return
            for start in range(0, shape[0], rows):
                piece = min(rows, shape[0] - start), *shape[1:]
                data = file.read(prod(piece) * dtype.itemsize)
                if len(data) < prod(piece) * dtype.itemsize:
                    raise ValueError(f"{name} is shorter than its shape says")
                yield np.frombuffer(data, dtype).reshape(piece)
            _check_end(file, name)


@contextmanager
def open_npz(path: Path) -> Iterator[Archive]:
    with reading(path, ".npz file"), ZipFile(path) as members:
        yield Archive(path, members)


def npz_files(source: Path) -> list[Path]:
    """A folder's `.npz` files in natural order, or the one file that is named."""
    paths = visible(source) if source.is_dir() else [source]
    return [path for path in paths if path.suffix.lower() == ".npz"]


def _header(file: IO[bytes]) -> Header:
    first = npy.read_magic(file) == (1, 0)
    return Header(*(npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file))


def _check_end(file: IO[bytes], name: str) -> None:
    # The zip's checksum is tested only at the end, which a damaged shape would stop short of.
    if file.read(1):
        raise ValueError(f"{name} is longer than its shape says")
