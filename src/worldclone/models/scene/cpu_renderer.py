"""Drawing a decoder of walls on a CPU, from a snapshot of its weights."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from worldclone.models.scene import pixels, rays
from worldclone.models.scene.compiled import Layers, Values, network
from worldclone.models.scene.decoder import SceneDecoder, View
from worldclone.models.scene.lanes import padded
from worldclone.models.scene.threads import in_threads
from worldclone.models.scene.walls import sweep

PIECE_PIXELS = 1 << 15
"""What is worked out for so many pixels fits a processor's cache."""
THREAD_COLUMNS = 512
"""Fewer do not pay for starting a thread."""


class CpuRenderer:
    """Poses (N, 3) → uint8 (N, h, w, 3), as `SceneDecoder.forward` draws them in this view."""

    @torch.no_grad()
    def __init__(self, scene: SceneDecoder, view: View, detailed: bool) -> None:
        camera, veil, optics = scene.camera, scene.veil, view.optics
        self.size = len(view.rows), len(optics.columns)
        down, across = (torch.arange(padded(n)).clamp(max=n - 1) for n in self.size)
        rows, slopes = view.rows[down], optics.slopes[down]
        self.mount = _arrays(camera.offset)[0], camera.yaw.item(), scene.reach.item()
        self.fan, self.columns = _arrays(optics.rays, optics.columns[across])
        following = scene.walls.following[: view.walls.shape[1]]
        self.table, self.following = _arrays(view.walls, following)
        levels = list(scene.codes)[: None if detailed else 1]
        self.codes = _arrays(scene.wall_codes)[0], _grids(*levels)
        self.shader = _layers(scene.shader)
        self.things = *_grids(veil.densities(), veil.codes), *_arrays(veil.depths)
        self.veil = *_layers(veil.network)[:-1], _layer(*veil.output(rows))
        self.lens = pixels.Lens.of(optics, down.numpy())
        geometry = scene.log_heights.exp(), scene.texture_span, scene.plane_depths(slopes)
        by_row = slopes.sign(), scene.plane_gains[:, rows], scene.row_colours[:, rows]
        bands = np.array([level.band for level in scene.shape.textures], np.float32)
        grids = _grids(*scene.textures), _grids(*scene.planes)
        self.surfaces = pixels.Surfaces(detailed, bands, *grids, *_arrays(*geometry, *by_row))

    def __call__(self, poses: Tensor) -> Tensor:
        [table], out = _arrays(poses), np.empty((len(poses), *self.size, 3), np.uint8)
        most = len(table) * self.size[1] // THREAD_COLUMNS
        count = max(1, min(torch.get_num_threads(), most))
        shares = np.array_split(table, count), np.array_split(out, count)
        in_threads(self._fill, list(zip(*shares, strict=True)))
        return torch.from_numpy(out)

    def _fill(self, poses: Values, out: NDArray[np.uint8]) -> None:
        count = max(1, PIECE_PIXELS // (self.size[0] * self.size[1]))
        for first in range(0, len(poses), count):
            piece = slice(first, first + count)
            pixels.draw(self.lens, self.surfaces, self._sights(poses[piece]), out[piece])

    def _sights(self, poses: Values) -> pixels.Sights:
        cameras = rays.place(poses, *self.mount)
        found = sweep(self.table[:2], self.following, *cameras, self.fan)
        depths, along, split, inputs = rays.meet(self.table, *cameras, self.fan, found, *self.codes)
        veil = shade = network(inputs, self.shader)
        if self.surfaces.detailed:
            inputs = rays.pierce(*cameras, self.fan, self.columns, depths, shade, *self.things)
            veil = network(inputs, self.veil)
        return pixels.Sights(*cameras, depths, along, split, shade, veil)


def _layers(modules: nn.Sequential) -> Layers:
    return tuple(_layer(x.weight, x.bias) for x in modules if isinstance(x, nn.Linear))


def _layer(weight: Tensor, bias: Tensor) -> tuple[Any, Any]:
    both = F.pad(torch.cat([weight.T, bias[None]]), (0, padded(len(bias)) - len(bias)))
    return _arrays(both[:-1], both[-1:])


def _grids(*grids: Tensor) -> tuple[Values, ...]:
    """Each (C, Y, X) with at least two cells a side."""
    return _arrays(*(x.expand(-1, max(2, x.shape[1]), max(2, x.shape[2])) for x in grids))


def _arrays(*tensors: Tensor) -> tuple[Any, ...]:
    return tuple(tensor.detach().contiguous().numpy() for tensor in tensors)
