"""A user's arrays, checked against what a clone takes."""

import numpy as np
from numpy.typing import ArrayLike

from worldclone.data.episode import Actions, Floats, Frames
from worldclone.data.errors import InputError, require_whole
from worldclone.data.frames import Size, fit_size
from worldclone.simulation.info import CloneInfo

MAX_DRAWN_PIXELS = 2048
"""On the longer side."""


def checked_frames(info: CloneInfo, given: ArrayLike, axes: tuple[object, ...]) -> Frames:
    """`axes` are those before a frame's own: each a length, or the name of one that is free."""
    frames, size = np.asarray(given), info.size
    if not (
        frames.dtype == np.uint8
        and frames.ndim == len(axes) + 3
        and all(isinstance(x, str) or x == n for x, n in zip(axes, frames.shape, strict=False))
        and frames.size
        and frames.shape[-1] == 3
        and fit_size(frames.shape[-3:-1], max(size)) == size
    ):
        raise InputError(
            "frames",
            f"they are {frames.dtype} of shape {frames.shape}",
            f"Give uint8 of shape ({', '.join(map(str, (*axes, *size, 3)))}), or of that aspect.",
        )
    return frames


def action_indices(info: CloneInfo, given: ArrayLike, shape: tuple[int, ...]) -> Actions:
    """The data's own numbers → their places in `info.actions`. Vectors stay as they are."""
    actions = np.asarray(given)
    if info.action_shape:
        return _vectors(actions, shape + info.action_shape)
    if actions.shape != shape or (actions.size and actions.dtype.kind not in "iu"):
        raise InputError(
            "actions",
            f"they are {actions.dtype} of shape {actions.shape}",
            f"Give integers of shape {shape}.",
        )
    known = np.array(info.actions)
    indices = np.searchsorted(known[:-1], actions)
    if (unknown := known[indices] != actions).any():
        raise InputError(
            "actions",
            f"the clone never saw action {actions[unknown][0]}",
            f"Use {info.actions}, or train on data that has it.",
        )
    return indices


def checked_poses(given: ArrayLike) -> Floats:
    poses = np.asarray(given)
    numbers = poses.dtype.kind in "fiu" and poses.shape[1:] == (3,) and len(poses)
    if not (numbers and (np.abs(poses) <= np.finfo(np.float32).max).all()):
        raise InputError(
            "poses",
            f"they are {poses.dtype} of shape {poses.shape}, or are not finite",
            "Give finite numbers of shape (batch, 3): x, y and the heading in radians.",
        )
    return poses.astype(float)


def drawn_size(info: CloneInfo, longer_side: int | None) -> Size:
    if longer_side is None:
        return info.size
    require_whole("size", longer_side, 1, MAX_DRAWN_PIXELS)
    return fit_size(info.size, int(longer_side))


def _vectors(actions: Actions, shape: tuple[int, ...]) -> Actions:
    numbers = actions.shape == shape and actions.dtype.kind in "fiu"
    if not (numbers and (np.abs(actions) <= np.finfo(np.float32).max).all()):
        raise InputError(
            "actions",
            f"they are {actions.dtype} of shape {actions.shape}",
            f"Give finite floats of shape {shape}.",
        )
    return actions.astype(np.float32, order="C")
