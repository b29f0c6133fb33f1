"""The source that a clone was recorded in."""

from worldclone.clone import Clone, load
from worldclone.data.errors import InputError
from worldclone.data.files import PathLike, reading
from worldclone.worlds import World, rebuild_world


def as_clone(clone: Clone | PathLike) -> Clone:
    return clone if isinstance(clone, Clone) else load(clone)


def source_world(clone: Clone, trust: bool = False) -> World:
    """Rebuild it from what the clone's file says.

    A name such as gym:MODULE:ID or minecraft:PATH would import code or read files of the file's
    choosing, so it needs `trust`.
    """
    name = clone.info.source.get("name")
    if not isinstance(name, str):
        raise InputError(
            clone, "its data names no world", "Train it on data from `worldclone record`."
        )
    if ":" in name and not name.startswith("freedoom:") and not trust:
        raise InputError(
            clone,
            f"its world {name!r} is not built in, and starting it runs or reads what it names",
            "If you trust the file, add --trust, or trust=True.",
        )
    with reading(clone, "description of a world"):
        return rebuild_world(clone.info.source)
