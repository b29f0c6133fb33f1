"""Frames from picture files."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import BytesIO
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from worldclone.data.episode import check_frames
from worldclone.data.errors import InputError
from worldclone.data.files import reading, visible
from worldclone.data.importers.take import Footage, piece_rows

PICTURE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"}
PICTURE_FORMATS = ("BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
LAST_NUMBER = re.compile(r"(\d+(?:\.\d+)?)[^\d/\\]*$")
BYTES = np.dtype(np.uint8)


class UnreadablePicture(InputError):
    """Its file is damaged or empty. A log goes on without it."""


def picture_series(folder: Path) -> dict[str, list[Path]]:
    """The numbered pictures in order, by the letters in their names (`rgb`, `depth`)."""
    series: dict[str, list[Path]] = {}
    for path in visible(folder):
        if path.suffix.lower() in PICTURE_SUFFIXES and _number(path) is not None:
            name = "".join(c for c in path.stem.lower() if c.isalpha()) or "pictures"
            series.setdefault(name, []).append(path)
    return {name: sorted(paths, key=lambda p: _number(p) or 0) for name, paths in series.items()}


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
    return stacked(count, lambda: ((name, read_picture(name, file)) for name, file in files()))


def stacked(count: int, frames: Callable[[], Iterator[tuple[object, NDArray[Any]]]]) -> Footage:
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
    found = LAST_NUMBER.search(path.stem)
    return float(found[1]) if found else None


def read_picture(name: object, file: Path | bytes) -> NDArray[Any]:
    stream = BytesIO(file) if isinstance(file, bytes) else file
    with (
        reading(name, "picture", UnreadablePicture),
        Image.open(stream, formats=PICTURE_FORMATS) as image,
    ):
        check_frames(name, (1, image.height, image.width, 3), BYTES)
        if image.mode.startswith(("I", "F")):
            raise InputError(name, "it has more than 8 bits a channel", "Save it with 8.")
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
