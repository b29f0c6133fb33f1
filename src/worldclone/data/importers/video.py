"""Frames from videos, as a player shows them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from worldclone.data.episode import Floats, check_frames
from worldclone.data.files import reading
from worldclone.data.importers.media import BYTES, stacked
from worldclone.data.importers.take import Footage

VIDEO_SUFFIXES = {".avi", ".gif", ".m4v", ".mkv", ".mov", ".mp4", ".webm"}
VIDEO_FORMATS = "avi,gif,matroska,mov"
"""FFmpeg goes by a file's content, and some of its other formats are lists of addresses."""


def whole_video(path: Path) -> tuple[Footage, Floats]:
    """Its frames and their times. Only decoding tells which of its packets are shown."""
    times, packets, end = [], 0, 0
    with _open(path) as container:
        stream = container.streams.video[0]
        for packet in container.demux(stream):
            if packet.size:
                packets += 1
                end = max(end, (packet.pts or packet.dts or 0) + 2 * (packet.duration or 1))
            times += [frame.time or 0.0 for frame in _sound(packet.decode())]
        # An edit list or dropped frames also leave fewer packets than frames, but reach the end.
        promised = stream.frames if container.format.name == "avi" else stream.duration or 0
        if packets < stream.frames and end < (stream.start_time or 0) + promised:
            raise ValueError(f"it ends after {packets} of {stream.frames} frames")
    return part_of_video(path, len(times)), np.sort(times)


def part_of_video(path: Path, count: int, start: tuple[float, float] | None = None) -> Footage:
    """`count` frames from the first, or from the one whose time lies in the span `start`."""

    def frames() -> Iterator[tuple[object, NDArray[Any]]]:
        with _open(path) as container:
            decoded = _from(container, *start) if start else container.decode(video=0)
            done, matrix = 0, None
            for done, frame in enumerate(_sound(islice(decoded, count)), 1):
                if done == 1:
                    matrix = _display_matrix(frame)
                yield path, _oriented(frame.to_ndarray(format="rgb24"), matrix)
            if done != count:
                raise ValueError(f"{done} of {count} frames could be decoded")

    return stacked(count, frames)


def _from(container: InputContainer, low_s: float, high_s: float) -> Iterator[av.VideoFrame]:
    """A seek can land on a keyframe that is decoded before the wanted frame and shown after it."""
    stream, back_s = container.streams.video[0], 0.0
    while True:
        container.seek(int(max(low_s - back_s, 0) / (stream.time_base or 1)), stream=stream)
        frames = (frame for frame in container.decode(stream) if (frame.time or 0) >= low_s)
        first = next(frames, None)
        if first is not None and (first.time or 0) < high_s:
            return chain([first], frames)
        if back_s >= low_s:
            raise ValueError(f"it has no frame at {(low_s + high_s) / 2:.3f} s")
        back_s = 2 * back_s + 1


def _sound(frames: Iterable[Any]) -> Iterator[av.VideoFrame]:
    for frame in frames:
        if frame.is_corrupt:
            raise ValueError(f"the frame at {frame.time} s is damaged")
        yield frame


def _display_matrix(frame: av.VideoFrame) -> NDArray[np.int32] | None:
    data = frame.side_data.get("DISPLAYMATRIX")
    return None if data is None else np.frombuffer(bytes(data), np.int32).reshape(3, 3)


def _oriented(pixels: NDArray[Any], matrix: NDArray[np.int32] | None) -> NDArray[Any]:
    """Turned and mirrored by FFmpeg's matrix, which takes a row (x, y, 1) to the screen."""
    if matrix is None:
        return pixels
    (across, down), swapped = matrix.diagonal()[:2], abs(matrix[0, 1]) > abs(matrix[0, 0])
    if swapped:
        pixels, across, down = pixels.swapaxes(0, 1), matrix[1, 0], matrix[0, 1]
    return pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]


@contextmanager
def _open(path: Path) -> Iterator[InputContainer]:
    options = {"format_whitelist": VIDEO_FORMATS}
    with reading(path, "video"), av.open(path.absolute(), container_options=options) as container:
        context = container.streams.video[0].codec_context
        check_frames(path, (1, context.height, context.width, 3), BYTES)
        yield container
