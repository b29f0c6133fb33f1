"""Frames in any usual layout and range → uint8 (T, H, W, 3)."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import Frames
from worldclone.data.errors import InputError
from worldclone.data.files import reading
from worldclone.data.frames import Size
from worldclone.data.importers.take import Footage

Span = tuple[float, float]

SPANS: tuple[Span, ...] = ((0, 1), (-1, 1), (0, 255))
OVERSHOOT = 0.02
"""How far interpolation may have pushed a value out of its range."""


def frame_size(source: object, footage: Footage) -> Size:
    """Height and width. Refuses what cannot be frames."""
    shape, dtype = footage.shape, footage.dtype
    if dtype.hasobject:
        raise InputError(
            source,
            "the frames are an object array, which would have to be unpickled",
            "Save one array of numbers: np.stack(frames).",
        )
    if 0 in shape:
        raise InputError(source, "it has no frames", "Save it again, or move it away.")
    axis = _channel_axis(shape)
    if dtype.kind not in "fiu" or (len(shape) != 3 and axis is None):
        raise InputError(
            source,
            f"the frames are {dtype} of shape {shape}",
            "Save numbers of shape (T, H, W), or with 1, 3 or 4 channels first or last.",
        )
    return (shape[2], shape[3]) if axis == 1 else (shape[1], shape[2])


def widen(span: Span | None, source: object, footage: Footage) -> Span | None:
    """The first of `SPANS` that holds these frames and those that gave `span`.

    All episodes decide together: a bright one from −1..1 may well hold no negative value.
    """
    if footage.dtype == np.uint8:
        return span
    low, high = span or (0.0, 0.0)
    for piece in footage.pieces():
        least, most = float(piece.min()), float(piece.max())
        if not np.isfinite([least, most]).all():
            raise InputError(source, "the frames hold NaN or infinity", "Save finite numbers.")
        low, high = min(low, least), max(high, most)
    for bottom, top in SPANS if footage.dtype.kind == "f" else SPANS[-1:]:
        if bottom - OVERSHOOT <= low and high <= top + OVERSHOOT:
            return bottom, top
    raise InputError(
        source,
        f"up to this episode, the frames' values run from {low:g} to {high:g}",
        "Save all frames in one range: 0..255, or floats in 0..1 or -1..1.",
    )


class Reel:
    """Footage that is read once, from front to back, in stretches."""

    def __init__(self, source: object, footage: Footage, span: Span | None) -> None:
        self._source, self._count = source, footage.shape[0]
        self._pieces = (to_rgb(source, piece, span) for piece in footage.pieces())
        self._start, self._piece = 0, np.empty((0, 0, 0, 3), np.uint8)

    def read(self, frames: range) -> Iterator[tuple[int, Frames]]:
        """Pieces of these frames, each with the number of its first."""
        at = frames.start
        with reading(self._source, "episode"):
            while at < frames.stop:
                while at >= (end := self._start + len(self._piece)):
                    if (piece := next(self._pieces, None)) is None:
                        raise ValueError(f"{end} frames were decoded, and {self._count} promised")
                    self._start, self._piece = end, piece
                yield at, self._piece[at - self._start : frames.stop - self._start]
                at = end
            # Files have their checksum at the end.
            if (
                frames.stop == self._count
                and (end := at + sum(map(len, self._pieces))) > self._count
            ):
                raise ValueError(f"{end} frames were decoded, and {self._count} promised")


def to_rgb(source: object, piece: NDArray[Any], span: Span | None) -> Frames:
    """Grey is repeated, and alpha is dropped."""
    axis = _channel_axis(piece.shape)
    piece = piece[..., None] if axis is None else np.moveaxis(piece, axis, 3)
    if piece.shape[3] == 4 and _is_stack(piece):
        raise InputError(
            source,
            "the four channels are a stack of the last four frames, not RGBA",
            "Save only the newest frame of each stack.",
        )
    piece = piece[..., :3]
    if span is not None and piece.dtype != np.uint8:
        bottom, top = span
        gain = 255 / (top - bottom)
        scaled = np.multiply(piece, gain, dtype=np.float32)
        scaled += 0.5 - bottom * gain  # the half turns cutting off into rounding
        piece = scaled.clip(0, 255, out=scaled).astype(np.uint8)
    rgb = np.broadcast_to(piece, (*piece.shape[:3], 3))
    # NumPy copies plane by plane much faster than in runs of three bytes.
    return rgb if rgb.flags.c_contiguous else np.stack([rgb[..., c] for c in range(3)], 3)


def _channel_axis(shape: tuple[int, ...]) -> int | None:
    if len(shape) != 4:
        return None
    return next((axis for count in (3, 1, 4) for axis in (3, 1) if shape[axis] == count), None)


def _is_stack(piece: NDArray[Any]) -> bool:
    changes = len(piece) > 1 and not np.array_equal(piece[1:], piece[:-1])
    return changes and np.array_equal(piece[1:, ..., :3], piece[:-1, ..., 1:])
