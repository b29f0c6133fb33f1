"""Minari's datasets, in HDF5, Arrow or Parquet, with frames as arrays or as JPEG."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from worldclone.data.errors import InputError
from worldclone.data.files import natural, reading, visible
from worldclone.data.importers.hdf5 import open_hdf5, small
from worldclone.data.importers.media import pictures
from worldclone.data.importers.take import Footage, Options, Take, pick_camera, sliced

METADATA, MAIN = "metadata.json", "main_data.hdf5"
JPEG_START = b"\xff\xd8\xff"


def recognises(source: Path) -> bool:
    data = _data_folder(source)
    return (data / MAIN).is_file() or all((f / METADATA).is_file() for f in (data, data / "0"))


def takes(source: Path, options: Options) -> Iterator[Take]:
    data = _data_folder(source)
    with reading(data / METADATA, "Minari file"):
        metadata = dict(json.loads((data / METADATA).read_bytes()))
    count = 0
    for take in (
        _hdf5(data, options.camera)
        if (data / MAIN).exists()
        else _arrow(data, metadata, options.camera)
    ):
        count += 1
        yield take
    if count < metadata.get("total_episodes", 0):
        raise InputError(
            data,
            f"it has {count} episodes, and {METADATA} says {metadata['total_episodes']}",
            "Download it again.",
        )


def _data_folder(source: Path) -> Path:
    if source.name == MAIN:
        return source.parent
    return source / "data" if (source / "data" / METADATA).is_file() else source


def _hdf5(data: Path, camera: str | None) -> Iterator[Take]:
    with open_hdf5(data / MAIN) as file:
        for name in sorted(file, key=natural):
            source, episode = f"{data / MAIN}, {name}", file[name]
            found = dict(_hdf5_frames("observations", episode["observations"]))
            frames = found[pick_camera(source, found, camera)]
            if isinstance(episode["actions"], h5py.Group):
                raise _nested_actions(source)
            footage = sliced(frames) if frames.ndim > 2 else _jpegs(source, frames)
            yield Take(source, footage, small(episode["actions"]), "out")


def _hdf5_frames(name: str, node: Any) -> Iterator[tuple[str, h5py.Dataset]]:
    if isinstance(node, h5py.Group):
        for key, child in node.items():
            yield from _hdf5_frames(_child(name, key.removeprefix("_index_")), child)
    elif node.ndim in (3, 4) or np.asarray(node[0]).tobytes().startswith(JPEG_START):
        yield name, node


def _arrow(data: Path, metadata: dict[str, Any], camera: str | None) -> Iterator[Take]:
    import pyarrow.dataset  # slow to import, and few formats need it

    found = dict(_image_spaces("observations", (), json.loads(metadata["observation_space"])))
    keys, shape = found[pick_camera(data, found, camera)]
    for folder in (path for path in visible(data) if path.name.isdigit()):
        with reading(folder, "Minari episode"):
            table = pyarrow.dataset.dataset(
                folder, format=metadata["data_format"], ignore_prefixes=["_", ".", METADATA]
            ).to_table(columns=["observations", "actions"])
            frames = table["observations"].combine_chunks()
            for key in keys:
                frames = frames.field(key)
            if pyarrow.types.is_struct(table["actions"].type):
                raise _nested_actions(folder)
            if pyarrow.types.is_binary(frames.type):
                footage = _jpegs(folder, frames.to_pylist())
            else:
                footage = sliced(frames.flatten().to_numpy().reshape(len(frames), *shape))
            # The last row's action is padding.
            yield Take(folder, footage, np.array(table["actions"].to_pylist()[:-1]))


def _image_spaces(
    name: str, keys: tuple[str, ...], space: dict[str, Any]
) -> Iterator[tuple[str, tuple[tuple[str, ...], list[int]]]]:
    """Each space that could be frames: its name, then its place in the column and its shape."""
    children = space.get("subspaces", {})
    for key, child in children.items() if isinstance(children, dict) else enumerate(children):
        yield from _image_spaces(_child(name, str(key)), (*keys, str(key)), child)
    if space["type"] == "Box" and len(space["shape"]) in (2, 3):
        yield name, (keys, space["shape"])


def _child(parent: str, key: str) -> str:
    return key if parent == "observations" else f"{parent}/{key}"


def _jpegs(source: object, rows: Any) -> Footage:
    return pictures(
        len(rows), lambda: ((f"{source}, frame {t}", bytes(row)) for t, row in enumerate(rows))
    )


def _nested_actions(source: object) -> InputError:
    return InputError(
        source, "its actions are a Dict or a Tuple", "Record it with one Discrete or Box action."
    )
