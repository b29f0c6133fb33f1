"""Frames from picture files and videos."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from itertools import islice, pairwise
from pathlib import Path
from re import search
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray
from PIL import Image, ImageOps

from worldclone.data.episode import check_frames
from worldclone.data.errors import InputError
from worldclone.data.files import reading, visible
from worldclone.data.importers.take import Footage, piece_rows

PICTURE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"}
PICTURE_FORMATS = ("BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
VIDEO_SUFFIXES = {".avi", ".gif", ".m4v", ".mkv", ".mov", ".mp4", ".webm"}
VIDEO_FORMATS = "avi,gif,matroska,mov"
"""FFmpeg goes by a file's content, and some of its other formats are lists of addresses."""
BYTES = np.dtype(np.uint8)


def picture_series(folder: Path) -> dict[str, list[Path]]:
    """The numbered pictures in order, by the letters in their names (`rgb`, `depth`)."""
    series: dict[str, list[Path]] = {}
    for path in visible(folder):
        if path.suffix.lower() in PICTURE_SUFFIXES and _number(path) is not None:
            name = "".join(c for c in path.stem.lower() if c.isalpha()) or "pictures"
            series.setdefault(name, []).append(path)
    return series


def picture_files(paths: Sequence[Path]) -> Footage:
    """Numbered pictures, of which none may be missing or doubled."""
    numbered = sorted((_number(path) or 0.0, path) for path in paths)
    gaps = [after - before for (before, _), (after, _) in pairwise(numbered)]
    # Time stamps have no regular step, and so cannot show a gap.
    step = min(gaps, default=1.0)
    counted = step == 1 or (step.is_integer() and gaps.count(step) > len(gaps) / 2)
    for gap, ((_, before), (_, after)) in zip(gaps, pairwise(numbered), strict=True):
        if gap == 0 or (counted and 0 < step < gap and gap % step == 0):
            raise InputError(
                after,
                f"it {'has the number of' if gap == 0 else 'does not follow on'} {before.name}",
                "Keep exactly one picture for each step.",
            )
    ordered = [path for _, path in numbered]
    return pictures(len(ordered), lambda: ((path, path) for path in ordered))


def pictures(count: int, files: Callable[[], Iterable[tuple[object, Path | bytes]]]) -> Footage:
    """`files()` gives each picture's name for messages, and its path or its bytes."""
    return _stacked(count, lambda: ((name, read_picture(name, file)) for name, file in files()))


def video(path: Path, start_s: float | None = None, count: int | None = None) -> Footage:
    """A whole video, or `count` frames from the first one at or after `start_s`."""
    if count is None:
        with _video(path) as container:
            stream = container.streams.video[0]
            packets = [p.is_discard for p in container.demux(stream) if p.size]
            if len(packets) < stream.frames:
                raise ValueError(f"it ends after {len(packets)} of {stream.frames} frames")
        count = packets.count(False)

    def frames() -> Iterator[tuple[object, NDArray[Any]]]:
        with _video(path) as container:
            stream = container.streams.video[0]
            if start_s is not None and start_s > 0 and stream.time_base:
                container.seek(int(start_s / stream.time_base), stream=stream)
            wanted = container.decode(stream)
            if start_s is not None:
                wanted = islice((f for f in wanted if (f.time or 0) >= start_s), count)
            done = 0
            for frame in wanted:
                if frame.is_corrupt:
                    raise ValueError(f"the frame at {frame.time} s is damaged")
                yield path, np.rot90(frame.to_ndarray(format="rgb24"), frame.rotation // 90)
                done += 1
            if done != count:
                raise ValueError(f"{done} of {count} frames could be decoded")

    return _stacked(count, frames)


def _stacked(count: int, frames: Callable[[], Iterator[tuple[object, NDArray[Any]]]]) -> Footage:
    """Only the first frame is decoded now, for its size."""
    shape = next((frame.shape for _, frame in frames()), (0, 0, 3))

    def pieces() -> Iterator[NDArray[Any]]:
        stream = frames()
        while piece := list(islice(stream, piece_rows((count, *shape)))):
            for name, frame in piece:
                if frame.shape != shape:
                    raise mixed_sizes(name, frame.shape[:2], shape[:2])
            yield np.stack([frame for _, frame in piece])

    return Footage((count, *shape), BYTES, pieces)


def mixed_sizes(source: object, size: tuple[int, ...], earlier: tuple[int, ...]) -> InputError:
    return InputError(
        source,
        "it has frames of {}×{}, and earlier ones are {}×{}".format(*size, *earlier),
        "Give all frames one size; --size does so for whole episodes of one aspect.",
    )


def _number(path: Path) -> float | None:
    found = search(r"(\d+(?:\.\d+)?)\D*$", path.stem)
    return float(found[1]) if found else None


def read_picture(name: object, file: Path | bytes) -> NDArray[Any]:
    stream = BytesIO(file) if isinstance(file, bytes) else file
    with reading(name, "picture"), Image.open(stream, formats=PICTURE_FORMATS) as image:
        check_frames(name, (1, image.height, image.width, 3), BYTES)
        if image.mode.startswith(("I", "F")):
            raise InputError(name, "it has more than 8 bits a channel", "Save it with 8.")
        return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))


@contextmanager
def _video(path: Path) -> Iterator[InputContainer]:
    options = {"format_whitelist": VIDEO_FORMATS}
    with reading(path, "video"), av.open(path.absolute(), container_options=options) as container:
        context = container.streams.video[0].codec_context
        check_frames(path, (1, context.height, context.width, 3), BYTES)
        yield container
