"""What is fixed to the lens, such as a status bar, a weapon or a bonnet."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.ndimage import distance_transform_edt
from torch import Tensor, nn

from worldclone.data.episode import Floats
from worldclone.data.frames import Size
from worldclone.models.parts import Kept
from worldclone.models.scene.renderer import Lens, Preview, Renderer, Scan

PIECE_PIXELS = 1 << 18


class Overlay(nn.Module):
    """One picture with an opacity, which lies over every frame. A pixel that it touches at all is
    hidden, and says nothing about the scene."""

    layer: Tensor
    """(H, W, 4): the colour from 0 to 255 times the opacity, and the opacity."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.register_buffer("layer", torch.zeros(*size, 4))
        self._nearest: Kept[Tensor] = Kept()

    def clear(self) -> Tensor:
        """bool (H, W): the pixels that are not hidden."""
        return self.layer[..., 3] == 0

    def erase(self, frames: Tensor) -> Tensor:
        """uint8 (N, H, W, 3), with each hidden pixel taken from the nearest clear one."""

        def nearest() -> Tensor:
            hidden = ~self.clear().cpu().numpy()
            places = distance_transform_edt(hidden, return_distances=False, return_indices=True)
            return torch.from_numpy(np.ravel_multi_index(tuple(places), hidden.shape).flatten())

        sources = self._nearest.get(self.layer, nearest).to(frames.device)
        return frames.flatten(1, 2).index_select(1, sources).view(frames.shape)

    def draw(self, frames: Tensor) -> Tensor:
        """Over uint8 (N, h, w, 3) of any size, which it may overwrite."""
        layer = self.layer
        if frames.shape[1:3] != layer.shape[:2]:
            planes = layer.permute(2, 0, 1)[None]
            planes = F.interpolate(planes, frames.shape[1:3], mode="bilinear", antialias=True)
            layer = planes[0].permute(1, 2, 0)
        colours, through = layer[..., :3] + 0.5, 1 - layer[..., 3:]

        def over(part: Tensor) -> Tensor:
            return (part * through + colours).clamp(0, 255).to(torch.uint8)

        if torch.compiler.is_exporting():
            return over(frames)
        for piece in frames.split(max(1, PIECE_PIXELS // through.numel())):
            piece.copy_(over(piece))
        return frames


class MaskedPreview(Preview):
    """Zero wherever a hidden pixel has a part, in drawn and real frames alike."""

    def __init__(self, inner: Preview, overlay: Overlay) -> None:
        super().__init__(inner.renderer, *inner.size)
        self.inner, self.farthest = inner, inner.farthest
        white = 255 * overlay.clear().to(self.device, torch.uint8)
        self.clear = inner.of(white[None, ..., None].expand(-1, -1, -1, 3)) > 0.999

    def of(self, frames: Tensor) -> Tensor:
        return self.inner.of(frames) * self.clear

    def draw(self, poses: Tensor) -> Tensor:
        return self.inner.draw(poses) * self.clear

    def scan(self, poses: Floats) -> Scan:
        return self.inner.scan(poses)


def masked(preview: Preview, overlay: Overlay | None) -> Preview:
    return preview if overlay is None else MaskedPreview(preview, overlay)


class MaskedRenderer(Renderer):
    """A renderer as localisation needs it: its previews leave out the hidden pixels."""

    def __init__(self, scene: Renderer, overlay: Overlay) -> None:
        super().__init__(scene.spec)
        self.scene, self.overlay, self.size = scene, overlay, scene.size

    def frames(self, poses: Tensor, size: Size | None = None) -> Tensor:
        return self.scene.frames(poses, size)

    def depths(self, poses: Tensor, size: Size | None = None) -> Tensor:
        return self.scene.depths(poses, size)

    def lens(self, size: Size | None = None) -> Lens:
        return self.scene.lens(size)

    def preview(self, rows: int, columns: int) -> Preview:
        return MaskedPreview(self.scene.preview(rows, columns), self.overlay)

    def outline(self) -> list[Floats] | None:
        return self.scene.outline()
