"""What a source's files hold, in short, so that an import goes on only from the same data."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from worldclone.data.files import reading, visible, walk
from worldclone.data.importers.media import PICTURE_SUFFIXES
from worldclone.data.importers.video import VIDEO_SUFFIXES
from worldclone.data.npz import npz_files

NPZ_FORMATS = ("npz", "memory-maze", "dreamer-v2", "dreamer-v3")
TABLE_SUFFIXES = {".arrow", ".csv", ".h5", ".hdf5", ".json", ".npy", ".parquet", ".tsv", ".txt"}
SUFFIXES = TABLE_SUFFIXES | {".jsonl"} | PICTURE_SUFFIXES | VIDEO_SUFFIXES
MAX_DEPTH = 6
"""Folders. No format lies deeper, and a link may lead in a circle."""


def digests(source: Path, format: str, advance: Callable[[float], None]) -> dict[str, str]:
    """A digest of the contents of each file or folder at the top of `source`."""
    if source.is_file() or format in NPZ_FORMATS:
        groups = {path: [path] for path in npz_files(source) or [source]}
    else:
        groups = {
            top: files for top in visible(source) if (files := list(walk(top, MAX_DEPTH, SUFFIXES)))
        }
    found = {}
    for top, files in groups.items():
        digest = hashlib.sha256()
        for path in files:
            with reading(path, "file"), path.open("rb") as file:
                digest.update(bytes(Path(path.relative_to(top).as_posix())))
                digest.update(hashlib.file_digest(file, "sha256").digest())
            advance(1)
        found[f"source/{top.name}"] = digest.hexdigest()
    return found
