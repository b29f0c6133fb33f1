"""Finding the picture in a Gymnasium observation, and turning it into a frame."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from worldclone.data.episode import Frames
from worldclone.data.errors import InputError, check_choice
from worldclone.worlds.settings import MIN_SIZE

USUAL_KEYS = ("rgb", "image", "pixels", "screen", "pov")  # settle it where there are several


@dataclass(frozen=True)
class Picture:
    """Where an observation keeps its picture, and in which form."""

    keys: tuple[str | int, ...]
    channels_first: bool
    white: float  # the value of full brightness

    @property
    def name(self) -> str:
        """The keys joined by slashes."""
        return "/".join(map(str, self.keys))

    def frame(self, observation: Any) -> Frames:
        """An observation -> (H, W, 3), never sharing memory with the environment."""
        values = np.atleast_3d(reduce(getitem, self.keys, observation))
        if self.channels_first:
            values = np.moveaxis(values, 0, -1)
        if values.dtype != np.uint8 or self.white != 255:
            if not np.isfinite(values).all():
                raise InputError("observation", "a picture is not finite", "Mend the environment.")
            values = np.rint(values.astype(np.float32) * (255 / self.white)).clip(0, 255)
        return np.broadcast_to(values[..., :3], (*values.shape[:2], 3)).astype(np.uint8, order="C")


def find_picture(source: str, space: spaces.Space[Any], key: str | None) -> Picture:
    """The one picture in an observation space, or the one that `key` names."""
    pictures = {picture.name: picture for picture in _pictures(space, ())}
    if not pictures:
        raise InputError(
            source,
            f"its observations hold no picture: {str(space)[:200]}",
            f"It needs one of at least {MIN_SIZE}×{MIN_SIZE} pixels, grey or in colour, from 0 to "
            "1 or to 255, and not stacked. Gymnasium's AddRenderObservation wrapper can add one.",
        )
    if key is not None:
        check_choice("image_key", key, pictures)
        return pictures[key]
    usual = [name for name in pictures if name.rpartition("/")[2].lower() in USUAL_KEYS]
    if len(names := usual or [*pictures]) > 1:
        raise InputError(
            source, f"it has the pictures {', '.join(pictures)}", "Choose one with image_key."
        )
    return pictures[names[0]]


def _pictures(space: spaces.Space[Any], keys: tuple[str | int, ...]) -> Iterator[Picture]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _pictures(inner, (*keys, key))
    elif isinstance(space, spaces.Box) and len(space.shape) in (2, 3):
        shape = (*space.shape, 1)[:3]
        channels_first = shape[0] in (1, 3)  # a leading 4 is a stack of grey frames
        sides, channels = (shape[1:], shape[0]) if channels_first else (shape[:2], shape[2])
        white = float(space.high.max())
        in_range = space.low.min() == 0 and white in (1, 255)
        if min(sides) >= MIN_SIZE and channels in (1, 3, 4) and in_range:
            yield Picture(keys, channels_first, white)
