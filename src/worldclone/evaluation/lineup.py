"""The clones that are compared, each under a name of its own."""

from collections.abc import Iterable
from os import PathLike as OsPath

from worldclone.clone import FILE_NAME, Clone, clone_file, load
from worldclone.data.errors import InputError
from worldclone.data.files import PathLike
from worldclone.models.devices import Device

Clones = Clone | PathLike | Iterable[Clone | PathLike]


def line_up(clones: Clones, device: Device = None) -> dict[str, Clone]:
    """Name them by method; where that is not enough, by dynamics, then by file, then by order.

    Files are opened on `device`. A clone that is already open stays where it is.
    """
    given = [clones] if isinstance(clones, Clone | str | OsPath) else list(clones)
    if not given:
        raise InputError("clones", "there are none", "Give at least one.")
    loaded = [item if isinstance(item, Clone) else load(item, device) for item in given]
    methods = [clone.info.method for clone in loaded]
    choices = [
        methods,
        [f"{clone.info.method} + {clone.info.dynamics}" for clone in loaded],
        [
            method if isinstance(item, Clone) else f"{method} ({short_name(item)})"
            for method, item in zip(methods, given, strict=True)
        ],
        [f"{method} #{number}" for number, method in enumerate(methods, 1)],
    ]
    names = next(names for names in choices if len(set(names)) == len(names))
    return dict(zip(names, loaded, strict=True))


def short_name(path: PathLike) -> str:
    file = clone_file(path).absolute()
    return file.parent.name if file.name == FILE_NAME else file.stem
