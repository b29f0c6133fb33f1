"""Opening other projects' HDF5 files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (registers Blosc, Zstandard and the other filters)
from numpy.typing import NDArray

from worldclone.data.errors import InputError
from worldclone.data.files import reading
from worldclone.data.npz import MAX_SMALL_ARRAY_BYTES


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    with reading(path, "HDF5 file"), h5py.File(path, "r", locking=False) as file:
        yield file


def small(dataset: h5py.Dataset, start: int = 0, stop: int | None = None) -> NDArray[Any]:
    """Rows of a dataset that is not frames."""
    stop = len(dataset) if stop is None else stop
    if dataset.nbytes // max(1, len(dataset)) * (stop - start) > MAX_SMALL_ARRAY_BYTES:
        raise InputError(
            dataset.file.filename,
            f"{dataset.name} has shape {dataset.shape}, past {MAX_SMALL_ARRAY_BYTES >> 20} MiB",
            "Split the episode.",
        )
    text = h5py.check_string_dtype(dataset.dtype)
    return dataset.asstr()[start:stop].astype(str) if text else dataset[start:stop]
