"""The voxels' picture and loss in PyTorch, for GPUs and for export.

`marching` and `gradients` repeat them for a CPU, and tests hold the two together.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from worldclone.models.scene.voxels.grid import BRICK, DENSITY, OPAQUE, SKY_DEPTH, Grid

FORGETTING = 0.01
"""The share of a voxel's summed squared gradients that each of its own updates forgets."""


class Loss(NamedTuple):
    robust: float
    """Beyond this, an error of colour counts linearly."""
    compactness: float
    """The cost of light that ends far from its ray's median depth, which keeps surfaces thin."""
    damping: float
    """Samples nearer than this depth train their voxels less, by its square: so many rays pass
    through a cell before the lens that it would learn one frame by heart."""


class Samples(NamedTuple):
    """Of n rays with K places each, the last on the sky."""

    colours: Tensor
    """(n, 3)."""
    weights: Tensor
    """(n, K): each place's share of the colour."""
    medians: Tensor
    """(n,): the depth of the last sample that half of the light reaches."""
    cells: Tensor
    """(n, K), or -1."""


class TensorGrid:
    """A `Grid` on a device, with a row for each of a ray's K places."""

    def __init__(self, grid: Grid, device: torch.device) -> None:
        steps = np.concatenate([*(np.arange(*span) for span in grid.samples[:-1]), [-0.5]]) + 0.5
        level = np.repeat(np.arange(len(grid.cell)), [*np.diff(grid.samples[:-1]).ravel(), 1])
        shape = grid.shape[level]
        strides = np.column_stack([shape[:, 1] * shape[:, 2], shape[:, 2], np.ones_like(level)])

        def tensor(values: np.ndarray, kind: torch.dtype = torch.float32) -> Tensor:
            return torch.from_numpy(values).to(device, kind)

        self.radius = int(grid.samples[-1, 1])
        self.steps, self.per_unit = (
            tensor(steps[:-1, None]),
            tensor(1 / grid.cell[level[:-1], None]),
        )
        self.depths = tensor(np.append((steps * grid.cell[level])[:-1], SKY_DEPTH))
        self.low, self.high = tensor(grid.bounds[level, 0, :3]), tensor(grid.bounds[level, 1, :3])
        self.strides, self.starts, self.bricks, self.slots, self.corners, self.within = (
            tensor(table, torch.int32)
            for table in (
                strides,
                grid.starts[level, 0],
                grid.bricks,
                grid.slots.ravel(),
                grid.corners,
                BRICK ** np.arange(2, -1, -1),
            )
        )

    def march(
        self, voxels: Tensor, origins: Tensor, directions: Tensor, damping: float | None = None
    ) -> Samples:
        """Voxels (V, 4), as floats or signed bytes, and rays (n, 3)."""
        along = origins[:, None] * self.per_unit + directions[:, None] * self.steps
        sky = self.radius * F.normalize(directions.detach())
        places = torch.cat([along, sky[:, None]], 1) - self.low
        cells = self._cells(places.detach())
        found = (cells.flatten() >= 0).nonzero()[:, 0]
        ray, column = found // len(self.depths), found % len(self.depths)

        lower = self.corners.index_select(0, cells.flatten().index_select(0, found))
        corners = voxels.index_select(0, torch.stack([lower, lower + 1], 2).flatten())
        values = corners.view(-1, 2, 2, 2, 4)
        if damping is not None:
            near = (self.depths[column] / damping).clamp(max=1).square()
            values.register_hook(lambda gradient: gradient * near[:, None, None, None, None])
        if voxels.dtype == torch.int8:
            values = values.float() / 127
        inside = places.flatten(0, 1).index_select(0, found)
        for share in (inside - inside.floor()).unbind(1):
            share = share.view(-1, *[1] * (values.ndim - 2))
            values = values[:, 0] + share * (values[:, 1] - values[:, 0])

        density = DENSITY * values[:, 3].relu()
        thickness = torch.zeros_like(places[..., 0]).flatten()
        thickness = thickness.scatter(0, found, (1 + density * (1 + density / 2)).log())
        thickness = thickness.view_as(cells)[:, :-1]
        arriving = F.pad(-thickness.cumsum(1), (1, 0)).exp()
        arriving = arriving * (arriving >= OPAQUE)
        weights = arriving - F.pad(arriving[:, 1:], (0, 1))
        shown = weights.flatten().index_select(0, found)[:, None] * values[:, :3]
        colours = torch.zeros_like(origins).scatter_add(0, ray[:, None].expand(-1, 3), shown)
        medians = (self.depths * ((weights > 0) & (arriving > 0.5))).amax(1)
        return Samples(colours, weights, medians, cells)

    def loss(self, samples: Samples, targets: Tensor, loss: Loss) -> Tensor:
        """Summed over the rays."""
        medians = samples.medians[:, None]
        spread = (self.depths - medians).abs() / (self.depths + medians)
        error = F.huber_loss(samples.colours, targets, reduction="sum", delta=loss.robust)
        return error + loss.compactness * (samples.weights * spread).sum()

    def _cells(self, places: Tensor) -> Tensor:
        inside = ((places >= 0) & (places <= self.high)).all(2)
        whole = (places * inside[..., None]).int()
        brick = whole // BRICK
        entries = (brick * self.strides).sum(2) + self.starts
        rows = self.bricks[entries]
        slots = rows.clamp(min=0) * BRICK**3 + ((whole - BRICK * brick) * self.within).sum(2)
        return torch.where(inside & (rows >= 0), self.slots[slots], -1)
