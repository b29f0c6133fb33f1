"""An episode or a whole log as a format holds it, before anything is converted."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from worldclone.data.errors import InputError, check_choice

Alignment = Literal["into", "out"]
"""With equal counts, action t either led into frame t, or leads out of it."""

PIECE_VALUES = 1 << 22
NO_PICTURE, UNREADABLE = "missing pictures", "unreadable pictures"

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Options:
    """What a format is told by the user, and may keep from the first pass for the second."""

    camera: str | None = None
    columns: Sequence[str] | None = None
    encoding: str | None = None
    advance: Callable[[float], None] = lambda amount: None
    """Shows that the first pass goes on."""
    _kept: dict[object, Any] = field(default_factory=dict)

    def once(self, key: object, make: Callable[[], T]) -> T:
        """For what is small, but takes decoding every frame to find out."""
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]


class Cut(NamedTuple):
    """No step leads to this frame of a take. The user is always told."""

    frame: int
    cause: str
    place: str


class Footage(NamedTuple):
    """Frames in any layout. The shape is known at once; `pieces()` reads a few frames at a time."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    pieces: Callable[[], Iterable[NDArray[Any]]]


@dataclass(frozen=True, eq=False)
class Take:
    source: object
    """What a message calls it."""
    footage: Footage
    actions: NDArray[Any]
    """Numbers, one-hot rows, vectors or names. NaN or an empty name marks a missing one."""
    alignment: Alignment | None = None
    """Where the format fixes it."""
    poses: NDArray[Any] | None = None
    layout: bytes | None = None
    """Tells maps apart, where the format stores its map."""
    remarks: Sequence[str] = ()
    """How it was read, and what was left out of it."""
    parts: Sequence[str] = ()
    """The names of the action vectors' parts."""
    continuous: bool = False
    """Whether the actions are vectors even if they happen to be whole numbers or one-hot."""
    times: NDArray[Any] | None = None
    """Of each frame, in seconds."""
    action_times: NDArray[Any] | None = None
    """From when each action holds, where they do not come with the frames."""
    timed: bool = False
    """Whether a clock has paired the actions with the frames."""
    cuts: Sequence[Cut] = ()
    """Each stretch between two becomes an episode."""
    checksum: int | None = None
    """Of the frames, where the first pass has read them."""
    origins: tuple[str, ...] = ()
    """Its lineage, where it is an episode of a recording."""
    height_pitch: NDArray[Any] | None = None


class Skipped(NamedTuple):
    """What might have been an episode and is not imported. The user is always told."""

    source: object
    reason: str


def piece_rows(shape: tuple[int, ...]) -> int:
    return max(1, PIECE_VALUES // max(1, prod(shape[1:])))


def sliced(array: Any, start: int = 0, stop: int | None = None) -> Footage:
    """Rows of an HDF5 dataset or a memory map."""
    end = len(array) if stop is None else stop
    rows = piece_rows(array.shape)
    return Footage(
        (end - start, *array.shape[1:]),
        array.dtype,
        lambda: (array[at : min(at + rows, end)] for at in range(start, end, rows)),
    )


def pick_camera(source: object, found: Collection[str], camera: str | None) -> str:
    """The one stream of frames, or the one that the user named."""
    if not found:
        raise InputError(source, "it holds no frames", "Give data with image observations.")
    if camera is not None:
        check_choice(f"{source}, --camera", camera, found)
        return camera
    if len(found) > 1:
        raise InputError(
            source,
            f"it holds several kinds of frames ({', '.join(found)})",
            "Name the first-person view with --camera.",
        )
    return next(iter(found))
