"""One walk through a world."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldclone.data.errors import InputError

Frames = NDArray[np.uint8]
Actions = NDArray[Any]
"""Action numbers, int64 (T,), or continuous action vectors, float32 (T, K)."""
Floats = NDArray[np.floating]

MAX_SIDE_PIXELS = 4096
MAX_EPISODE_BYTES = 8 << 30
MAX_EPISODE_FRAMES = 10_000_000
MAX_ACTION_WIDTH = 256


@dataclass(frozen=True, eq=False)
class Episode:
    """frames (T+1, H, W, 3), actions (T,), and poses (T+1, 3) as x, y, heading in radians.

    `actions[t]` leads from `frames[t]` to `frames[t + 1]`. Continuous actions are floats (T, K).
    """

    frames: Frames
    actions: Actions
    poses: Floats | None = None
    origins: tuple[str, ...] = ()
    """The fingerprints of what `import` made it from, before any shift, resizing or cut."""
    height_pitch: Floats | None = None
    """(T+1, 2), beside the poses: the camera's height in their unit, and radians above level."""

    def __len__(self) -> int:
        """The number of steps, T."""
        return len(self.actions)

    def fingerprint(self) -> str:
        """Names what a clone can learn from: the frames and actions, however they were stored."""
        digest = Fingerprint()
        digest.add(self.frames)
        return digest.text(self.actions)

    def check(self, source: object) -> None:
        """Refuse anything but the layout above, naming `source`."""
        check_frames(source, self.frames.shape, self.frames.dtype)
        check_steps(source, len(self.frames), self.actions, self.poses)
        rest = self.height_pitch
        if rest is not None and (rest.shape != (len(self) + 1, 2) or not np.isfinite(rest).all()):
            raise InputError(
                source,
                f"height_pitch (of shape {rest.shape}) is not {len(self) + 1} finite pairs",
                "Save the camera's height and pitch for every frame, or leave them out.",
            )


class Fingerprint:
    """Of frames that come a few at a time."""

    def __init__(self) -> None:
        self._digest = hashlib.sha256()

    def add(self, frames: Frames) -> None:
        self._digest.update(np.ascontiguousarray(frames).data)

    def text(self, actions: Actions | None = None) -> str:
        """Of the frames so far, followed by these actions."""
        digest = self._digest.copy()
        if actions is not None:
            digest.update(actions.astype("<i8" if actions.ndim == 1 else "<f4").tobytes())
        return digest.hexdigest()[:16]


def as_stored(actions: Actions) -> Actions:
    return actions.astype(np.int64 if actions.ndim == 1 else np.float32)


def describe_actions(shape: tuple[int, ...]) -> str:
    """What kind of action has this shape: () or (K,)."""
    return f"vectors of {shape[0]}" if shape else "single numbers"


def spells_numbers(rows: NDArray[Any]) -> bool:
    """Whether (T, K) only stands for action numbers: a column of whole numbers, or one-hot rows."""
    if rows.shape[1] == 1:
        return bool((rows == np.rint(rows.astype(np.float64))).all())
    return bool(np.isin(rows, (0, 1)).all() and (rows.sum(1) == 1).all())


def check_frames(
    source: object,
    shape: tuple[int, ...],
    dtype: np.dtype[np.generic],
    if_large: str = "Shrink the frames or split the episode.",
) -> None:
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
            if_large,
        )
    if count > MAX_EPISODE_FRAMES:
        raise InputError(
            source,
            f"{count} frames pass the limit of {MAX_EPISODE_FRAMES:,} an episode",
            "Split the episode.",
        )


def check_steps(source: object, frames: int, actions: Actions, poses: Floats | None) -> None:
    """Refuse actions or poses that do not fit an episode of this many frames."""
    numbers = actions.ndim == 1 and actions.dtype.kind in "iu"
    vectors = actions.ndim == 2 and actions.dtype.kind == "f"
    if not (numbers or (vectors and 1 <= actions.shape[1] <= MAX_ACTION_WIDTH)):
        raise InputError(
            source,
            f"the actions are {actions.dtype} of shape {actions.shape}",
            f"Save them as integers of shape (T,), or floats of (T, K), K ≤ {MAX_ACTION_WIDTH}.",
        )
    if vectors and not (np.abs(actions) <= np.finfo(np.float32).max).all():
        raise InputError(source, "the actions hold NaN or infinity", "Save finite numbers.")
    if actions.dtype.kind == "u" and actions.max(initial=0) >= 2**63:
        raise InputError(source, "an action is 2**63 or more", "Use numbers that fit int64.")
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
