"""`worldclone export` (docs/export.md)."""

from collections.abc import Callable
from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from worldclone.apps.exporting.glb import write_glb
from worldclone.apps.exporting.graphs import write_onnx
from worldclone.apps.exporting.ros_map import write_ros
from worldclone.apps.exporting.web import write_web
from worldclone.apps.real import as_clone
from worldclone.clone import Clone, CloneState
from worldclone.data.errors import InputError, check_choice, require_whole
from worldclone.data.files import PathLike, make_folder, refuse_existing, user_path
from worldclone.simulation.axes import Axes

MAX_STARTS = 4096


class Format(NamedTuple):
    write: Callable[[Clone, CloneState, Path], dict[str, Any]]
    """A clone on the CPU, some start states, and an empty folder."""
    suffix: str | None = None
    """Of a format that is one file."""


FORMATS = {
    "onnx": Format(write_onnx),
    "web": Format(write_web, ".html"),
    "glb": Format(write_glb, ".glb"),
    "ros": Format(write_ros),
}


def export(
    clone: Clone | PathLike,
    out: PathLike,
    *,
    format: str = "onnx",
    starts: int = 64,
    seed: int = 0,
    step_length: float | None = None,
) -> dict[str, Any]:
    """Write a clone into a new or empty folder. A format of one file may also be given its name.

    `onnx` and `web` hold `starts` states. `step_length` gives metres to a clone that has no unit.
    Returns facts about what was written; for `onnx`, those of `clone.json`.
    """
    check_choice("format", format, FORMATS)
    require_whole("starts", starts, 1, MAX_STARTS)
    path, (write, suffix) = user_path(out), FORMATS[format]
    for name, other in FORMATS.items():
        if path.suffix.lower() == other.suffix != suffix:
            raise InputError(path, f"that is no name for {format}", f"Add --format {name}.")
    refuse_existing(path)
    clone = _in_metres(as_clone(clone), step_length)
    device, single = clone.device, path.suffix.lower() == suffix and not path.is_dir()
    make_folder(folder := path.parent if single else path)
    with TemporaryDirectory(dir=folder, prefix=".partial") as scratch:
        try:
            facts = write(clone.to("cpu"), clone.spawn(starts, seed), Path(scratch))
        finally:
            clone.to(device)
        for file in list(Path(scratch).iterdir()):
            file.rename(path if single else folder / file.name)
    return facts


def _in_metres(clone: Clone, step_length: float | None) -> Clone:
    if step_length is None:
        return clone
    if clone.info.axes.unit != "step":
        raise InputError(clone, "training gave it a unit", "Leave out --step-length.")
    scaled = copy(clone)
    scaled.info = clone.info.model_copy(update={"axes": Axes.in_metres(step_length)})
    return scaled
