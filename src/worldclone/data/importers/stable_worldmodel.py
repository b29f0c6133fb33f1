"""stable-worldmodel's HDF5: flat columns, cut into episodes by `ep_offset` and `ep_len`."""

from collections.abc import Iterator
from pathlib import Path

import h5py

from worldclone.data.files import visible
from worldclone.data.importers.hdf5 import open_hdf5, small
from worldclone.data.importers.take import Options, Take, pick_camera, sliced


def recognises(source: Path) -> bool:
    for path in _files(source)[:1]:
        with open_hdf5(path) as file:
            return "ep_len" in file and "ep_offset" in file
    return False


def takes(source: Path, options: Options) -> Iterator[Take]:
    for path in _files(source):
        with open_hdf5(path) as file:
            found = [k for k, v in file.items() if isinstance(v, h5py.Dataset) and v.ndim in (3, 4)]
            usual = "pixels" if "pixels" in found else None
            frames, actions = (
                file[pick_camera(path, found, options.camera or usual)],
                file["action"],
            )
            spans = zip(*(small(file[k]).tolist() for k in ("ep_offset", "ep_len")), strict=True)
            for index, (start, length) in enumerate(spans):
                stop = start + length
                if not 0 <= start <= stop <= min(len(frames), len(actions)):
                    raise ValueError(f"episode {index} lies outside its columns")
                footage = sliced(frames, start, stop)
                yield Take(f"{path}, episode {index}", footage, small(actions, start, stop), "out")


def _files(source: Path) -> list[Path]:
    paths = visible(source) if source.is_dir() else [source]
    return [path for path in paths if path.suffix.lower() in (".h5", ".hdf5")]
