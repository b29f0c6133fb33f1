"""One walk through a world."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from worldclone.data.errors import InputError

Frames = NDArray[np.uint8]
Actions = NDArray[np.int64]
Floats = NDArray[np.floating]

MAX_SIDE_PIXELS = 4096
MAX_EPISODE_BYTES = 8 << 30


@dataclass(frozen=True, eq=False)
class Episode:
    """frames (T+1, H, W, 3), actions (T,), and poses (T+1, 3) as x, y, heading in radians.

    `actions[t]` leads from `frames[t]` to `frames[t + 1]`.
    """

    frames: Frames
    actions: Actions
    poses: Floats | None = None

    def __len__(self) -> int:
        """The number of steps, T."""
        return len(self.actions)

    def fingerprint(self) -> str:
        """Names what a clone can learn from: the frames and actions, however they were stored."""
        digest = hashlib.sha256(np.ascontiguousarray(self.frames).data)
        digest.update(self.actions.astype("<i8").tobytes())
        return digest.hexdigest()[:16]

    def check(self, source: object) -> None:
        """Refuse anything but the layout above, naming `source`."""
        check_frames(source, self.frames.shape, self.frames.dtype)
        check_steps(source, len(self.frames), self.actions, self.poses)


def check_frames(source: object, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> None:
    """Needs only an array's header, so that a huge file is refused before it is read."""
    if dtype != np.uint8 or len(shape) != 4 or shape[3] != 3 or min(shape) < 1:
        raise InputError(
            source,
            f"the frames are {dtype} of shape {shape}",
            "Save them as uint8 of shape (T+1, height, width, 3).",
        )
    count, height, width, _ = shape
    if max(height, width) > MAX_SIDE_PIXELS or count * height * width * 3 > MAX_EPISODE_BYTES:
        raise InputError(
            source,
            f"{count} frames of {height}×{width} pass the limit of {MAX_SIDE_PIXELS} pixels a side "
            f"and {MAX_EPISODE_BYTES >> 30} GiB an episode",
            "Shrink the frames or split the episode.",
        )


def check_steps(source: object, frames: int, actions: Actions, poses: Floats | None) -> None:
    """Refuse actions or poses that do not fit an episode of this many frames."""
    if actions.ndim != 1 or actions.dtype.kind not in "iu":
        raise InputError(
            source,
            f"the actions are {actions.dtype} of shape {actions.shape}",
            "Save them as integers of shape (T,).",
        )
    if frames != len(actions) + 1:
        raise InputError(
            source,
            f"there are {frames} frames for {len(actions)} actions",
            "Save T+1 frames for T actions: actions[t] leads from frames[t] to frames[t+1].",
        )
    if poses is None:
        return
    if poses.shape != (frames, 3) or poses.dtype.kind not in "fiu" or not np.isfinite(poses).all():
        raise InputError(
            source,
            f"the poses ({poses.dtype} of shape {poses.shape}) are not {frames} finite triples",
            "Save x, y and the heading in radians for every frame, or leave the poses out.",
        )
