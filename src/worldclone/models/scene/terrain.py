"""The camera's height as a function of the agent's position: stairs, ramps and drops."""

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat
from scipy.ndimage import distance_transform_edt, gaussian_filter
from torch import Tensor, nn

from worldclone.data.episode import Floats
from worldclone.models.parts import Config
from worldclone.models.scene.lookup import sample

CELL, MOST_CELLS = 0.4, 2048
"""In steps, and along a side."""
COARSER = 8
"""The side of a cell of `Terrain.swell`, in fine ones."""


class TerrainSpec(Config):
    cells: int = Field(ge=2, le=MOST_CELLS)
    reach: PositiveFloat
    """Half the side of the grid, in steps."""


class Terrain(nn.Module):
    def __init__(self, spec: TerrainSpec) -> None:
        super().__init__()
        self.spec, coarse = spec, 2 + spec.cells // COARSER
        self.relief = nn.Parameter(torch.zeros(1, spec.cells, spec.cells))
        self.swell = nn.Parameter(torch.zeros(1, coarse, coarse))
        """Added to the relief, so that training can move a whole floor at once."""

    @staticmethod
    @torch.no_grad()
    def through(places: Floats, heights: Floats) -> "Terrain":
        """From places (N, 2) and their heights (N,). Other ground is level with the nearest."""
        reach = float(np.abs(places).max() + 1)
        cells = min(MOST_CELLS, 2 + int(2 * reach / CELL))
        half = reach / (cells - 1)
        edges = np.linspace(-reach - half, reach + half, cells + 1)
        sums, counts = (
            gaussian_filter(
                np.histogram2d(places[:, 1], places[:, 0], edges, weights=each)[0], 0.35
            )
            for each in (heights, np.ones(len(heights)))
        )
        nearest = distance_transform_edt(counts == 0, return_distances=False, return_indices=True)
        terrain = Terrain(TerrainSpec(cells=cells, reach=reach))
        terrain.relief.copy_(torch.from_numpy(sums[*nearest] / counts[*nearest]))
        return terrain

    def forward(self, poses: Tensor) -> Tensor:
        """Poses (N, 3 or 4) → (N, 5) with the height, as `Pinhole` takes them."""
        points = poses[:, :2].detach() / self.spec.reach
        heights = sample(self.relief, points) + sample(self.swell, points)
        return torch.cat([F.pad(poses, (0, 4 - poses.shape[1])), heights.T], 1)
