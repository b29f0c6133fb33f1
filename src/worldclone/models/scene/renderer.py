"""What the survey asks of a renderer. Lengths are in steps, and a pose is x, y, heading.
Where the agent looks up and down, the pitch follows."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.data.frames import Size
from worldclone.models.devices import average_pool
from worldclone.models.parts import Part

SCAN_POSES = 1024
"""In one piece."""


class Lens(NamedTuple):
    """A camera on the agent, whatever its model."""

    mount: Floats
    """(3,): ahead of the agent's position, to its left, and the yaw from its heading."""
    rays: Floats
    """(h, w, 3): where each pixel's centre looks, per unit of depth along the optical axis, as
    ahead, left and up from the mount."""
    field_of_view: float
    """Horizontal, in degrees."""


class Scan(NamedTuple):
    """What R rays at eye level meet, from left to right, for each of N poses. All are (N, R)."""

    ranges: Floats
    """Ahead of the camera."""
    points: NDArray[np.complex128]
    normals: NDArray[np.complex128]
    walls: NDArray[np.int64] | None = None
    """The edges of the renderer's `outline`, counted through all rings, if it has one."""


class Renderer(Part, ABC):
    """Draws a pose (N, 3). At any `size` it shows the same view, so pixels need not be square.

    A new one sets `size`, writes the three abstract methods, and has a line in `PARTS`.
    """

    size: Size
    """That of the frames which it learned, and the default."""

    @abstractmethod
    def frames(self, poses: Tensor, size: Size | None = None) -> Tensor:
        """uint8 (N, h, w, 3), for any N in bounded memory."""

    @abstractmethod
    def depths(self, poses: Tensor, size: Size | None = None) -> Tensor:
        """float32 (N, h, w) along the optical axis: positive and finite, so the sky is just far."""

    @abstractmethod
    def lens(self, size: Size | None = None) -> Lens: ...

    def heights(self, poses: Tensor) -> Tensor:
        """(N,) of the camera, above its usual one."""
        return poses.new_zeros(len(poses))

    def preview(self, rows: int, columns: int) -> "Preview":
        """For comparing frames with poses, in at most so many pixels. It holds until the weights
        change. A renderer that has a faster or less aliased way than `frames` overrides this."""
        return Preview(self, rows, columns)

    def outline(self) -> list[Floats] | None:
        """Of a renderer that is made of upright walls: their rings of corners (n, 2), with open
        space on the left. Localisation then also searches by the walls' shapes and patterns."""
        return None

    @property
    def device(self) -> torch.device:
        return next(iter((*self.buffers(), *self.parameters()))).device


class Preview:
    """Small pictures (N, 3, h, w) from -1 to 1, of poses and of real frames alike."""

    farthest = 64.0
    """A longer view counts as this long."""

    def __init__(self, renderer: Renderer, rows: int, columns: int) -> None:
        self.renderer, self.device = renderer, renderer.device
        self.size = min(rows, renderer.size[0]), min(columns, renderer.size[1])

    def of(self, frames: Tensor) -> Tensor:
        """From uint8 (N, H, W, 3)."""
        return average_pool(as_pictures(frames), *self.size)

    def draw(self, poses: Tensor) -> Tensor:
        """From poses (N, 3)."""
        return as_pictures(self.renderer.frames(poses, self.size))

    def scan(self, poses: Floats) -> Scan:
        mount, rays, _ = self.renderer.lens(self.size)
        row = int(np.abs(rays[..., 2]).mean(1).argmin())
        depths = self.renderer.depths(self.tensor(poses), self.size)[:, row].cpu().numpy()
        seen = depths * (rays[row, :, 0] + 1j * rays[row, :, 1])
        aside = complex(*mount[:2]) + np.exp(1j * mount[2]) * seen
        points = poses[:, :1] + 1j * poses[:, 1:2] + np.exp(1j * poses[:, 2:3]) * aside
        along = np.gradient(points, axis=1) if self.size[1] > 1 else 1j * np.ones_like(points)
        return Scan(seen.real, points, -1j * np.exp(1j * np.angle(along)))

    def view_depths(self, poses: Floats) -> Floats:
        """(N, 3) → (N,): the median distance to what is in view."""
        pieces = np.array_split(poses, 1 + len(poses) // SCAN_POSES)
        medians = [np.median(self.scan(piece).ranges, 1) for piece in pieces]
        return np.concatenate(medians).clip(max=self.farthest)

    def tensor(self, poses: Floats) -> Tensor:
        return torch.from_numpy(poses).float().to(self.device)


def with_pitches(poses: Floats, pitches: Floats) -> Floats:
    """(..., 3) and (..., P), which broadcasts → (..., 3 + P). P is 0 where nobody looks up."""
    shape = *poses.shape[:-1], pitches.shape[-1]
    return np.concatenate([poses, np.broadcast_to(pitches, shape)], -1, dtype=poses.dtype)


def as_pictures(frames: Tensor) -> Tensor:
    """uint8 (N, h, w, 3) → (N, 3, h, w), from -1 to 1."""
    return frames.permute(0, 3, 1, 2).contiguous().float().div_(127.5).sub_(1)
