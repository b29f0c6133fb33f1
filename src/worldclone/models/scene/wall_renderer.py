"""The `Renderer` of mazes and rooms: textured walls between a ground and a ceiling."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.data.frames import Size
from worldclone.models.devices import average_pool
from worldclone.models.parts import Kept
from worldclone.models.scene.camera import directions
from worldclone.models.scene.cpu_renderer import CpuRenderer
from worldclone.models.scene.decoder import SceneDecoder, SceneSpec, View, rows_of
from worldclone.models.scene.renderer import Lens, Preview, Renderer, Scan, as_pictures
from worldclone.models.scene.walls import FARTHEST

PIECE_PIXELS = 1 << 17
VOLUME_DEPTH_PIXELS = 1 << 12
"""In one piece. Each takes every sample on its ray."""

Drawing = Callable[[Tensor], Tensor]
"""Poses (N, 3) → uint8 (N, h, w, 3)."""


class WallRenderer(SceneDecoder, Renderer):
    kind = "walls"
    Spec = SceneSpec

    def __init__(self, spec: SceneSpec) -> None:
        super().__init__(spec)
        self._drawings: Kept[dict[Size, tuple[View, Drawing]]] = Kept()

    def frames(self, poses: Tensor, size: Size | None = None) -> Tensor:
        size = size or self.size
        if torch.compiler.is_exporting():
            assert self._drawings.value, (
                "a graph takes the view of an earlier call as its constants"
            )
            return self._bytes(poses, self._drawings.value[size][0], True)
        drawings = self._drawings.get(self, dict)
        if size not in drawings:
            for other in drawings.keys() - {self.size}:
                del drawings[other]
            with torch.no_grad():
                drawings[size] = (view := self.view(size=size)), self.drawing(view)
        return drawings[size][1](poses)

    @torch.no_grad()
    def depths(self, poses: Tensor, size: Size | None = None) -> Tensor:
        """Of the walls, the ground and the ceiling. What the residual field paints has none."""
        size = size or self.size
        view, pixels = self.view(size=size), VOLUME_DEPTH_PIXELS if self.volume else PIECE_PIXELS
        pieces = poses.split(max(1, pixels // (size[0] * size[1])))
        upright = torch.cat([self._upright_depths(piece, view) for piece in pieces])
        planes = self.plane_depths(view.optics.slopes).clamp(max=FARTHEST)
        if self.volume is not None:  # which has a sky
            planes = planes.masked_fill(view.optics.slopes > 0, FARTHEST)
        return upright.minimum(planes[:, None]) * (self.reach * self.camera.axial(size))[:, None]

    @torch.no_grad()
    def lens(self, size: Size | None = None) -> Lens:
        size, camera = size or self.size, self.camera
        fan, _, slopes, _, mixing = self.view(size=size).optics
        right = (fan[1:] + fan[:-1]) / 2 @ mixing
        rays = torch.stack([torch.ones_like(right), -right, slopes[:, None].expand_as(right)], -1)
        rays /= camera.axial(size)[:, None, None]
        mount = np.array([*camera.offset.tolist(), camera.yaw.item()])
        return Lens(mount, rays.cpu().numpy(), camera.field_of_view())

    def preview(self, rows: int, columns: int) -> "WallPreview":
        return WallPreview(self, rows, columns)

    def outline(self) -> list[Floats]:
        return [ring * self.reach.item() for ring in self.walls.rings()]

    def drawing(self, view: View, detailed: bool = True) -> Drawing:
        """The fastest way to draw without gradients. It holds until the weights change."""
        if self.reach.is_cpu and self.volume is None:
            return CpuRenderer(self, view, detailed)
        return partial(self._in_pieces, view, detailed)

    def _upright_depths(self, poses: Tensor, view: View) -> Tensor:
        """(B, h, W) in map units, ahead of the camera."""
        fan, _, slopes, _, mixing = view.optics
        origins, ahead, hits = self.cast(poses, view)
        gaps = mixing.argmax(1)
        if self.volume is None:
            left, right = hits.depths[:, :-1], hits.depths[:, 1:]
            either = torch.where(hits.split > 0.5, right, left)
            return torch.where(hits.wall.diff() == 0, (left + right) / 2, either)[:, gaps]
        rays = directions(ahead, (fan[1:] + fan[:-1]) / 2)
        depths = self.volume.depths(origins, rays, slopes, self.log_heights[:1].exp())
        return depths.mT.gather(2, gaps.expand(len(poses), -1, -1))

    @torch.no_grad()
    def _in_pieces(self, view: View, detailed: bool, poses: Tensor) -> Tensor:
        height, width = len(view.rows), len(view.optics.columns)
        out = torch.empty(len(poses), height, width, 3, dtype=torch.uint8, device=poses.device)
        count = max(1, PIECE_PIXELS // (height * width))
        for piece, target in zip(poses.split(count), out.split(count), strict=True):
            target.copy_(self._bytes(piece, view, detailed))
        return out

    def _bytes(self, poses: Tensor, view: View, detailed: bool) -> Tensor:
        picture = self(poses, view, detailed) * 127.5 + 128
        return picture.clamp(0, 255).permute(2, 1, 3, 0).to(torch.uint8)


class WallPreview(Preview):
    """Some of the rows as they are, and merged columns: a column costs far more than a row."""

    @torch.no_grad()
    def __init__(
        self,
        scene: WallRenderer,
        rows: int,
        columns: int,
        detailed: bool = True,
        phase: float = 0.5,
    ) -> None:
        """Walls that are not `detailed` have flat colours. `phase`, from 0 to 1, picks the rows."""
        super().__init__(scene, rows, columns)
        self.scene, self.farthest = scene, scene.reach.item() / 2
        view = scene.view(rows_of(scene.size[0], rows, phase).to(self.device))
        rays, share = view.optics.rays, self.size[1] / scene.size[1]
        kept = torch.linspace(0, len(rays) - 1, round((len(rays) - 1) * share) + 1).round().long()
        mixing = F.pad(view.optics.mixing.cumsum(1), (0, 0, 1, 0))[:, kept].diff(dim=1)
        middles = self._merge(rays[view.optics.columns][None])
        optics = view.optics._replace(
            rays=rays[kept],
            columns=(rays[kept, None] - middles).abs().argmin(0),
            mixing=self._merge(mixing),
        )
        self.view = view._replace(optics=optics)
        self._drawing = scene.drawing(self.view, detailed)

    def of(self, frames: Tensor) -> Tensor:
        return self._merge(as_pictures(frames[:, self.view.rows]))

    def draw(self, poses: Tensor) -> Tensor:
        return as_pictures(self._drawing(poses))

    @torch.no_grad()
    def scan(self, poses: Floats) -> Scan:
        origins, ahead, hits = self.scene.cast(self.tensor(poses), self.view)
        ranges = hits.depths * self.scene.reach
        points = ranges[..., None] * directions(ahead, self.view.optics.rays)
        points += origins[:, None] * self.scene.reach
        planar = (x.cpu().numpy() @ np.array([1, 1j]) for x in (points, hits.normals))
        return Scan(ranges.cpu().numpy(), next(planar), next(planar), hits.wall.cpu().numpy())

    def _merge(self, values: Tensor) -> Tensor:
        if values.shape[-1] == self.size[1]:
            return values
        return average_pool(values.flatten(0, -2), self.size[1]).view(*values.shape[:-1], -1)
