"""A neural field for what the walls cannot express. Its settings and tensors are named `veil`."""

import math
from itertools import islice
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from worldclone.models.scene.lookup import sample

NEAREST, FARTHEST = 0.004, 2.0
"""The reach of the samples along a ray, in map units."""
CLEAR = 3
"""Taken from the opacity's logit, so that a new veil hides next to nothing."""


class ResidualField(nn.Module):
    """Paints over each column whatever stands along its ray: balls, boxes, trees, the sky.

    A learned density picks out the things on a ray. Their distance and a code looked up where
    they stand go into a small network, which gives an opacity and a colour for every row.
    """

    depths: Tensor

    def __init__(self, height: int, cells: int, channels: int, samples: int, width: int) -> None:
        super().__init__()
        self.height = height
        # One density ends at the wall; the other can describe what shows above it.
        self.density = nn.Parameter(torch.zeros(2, cells, cells))
        self.codes = nn.Parameter(0.01 * torch.randn(channels, cells, cells))
        self.register_buffer("depths", torch.linspace(NEAREST**0.5, FARTHEST**0.5, samples) ** 2)
        self.network = mlp(2 * (channels + 9) + 9, width, 4 * height)

    @torch.no_grad()
    def seed(self, origins: Tensor, directions: Tensor, walls: Tensor, errors: Tensor) -> None:
        """Start the density from columns' errors (B, W), by tomography: where every ray that
        passes is drawn badly, something stands. Gradients alone take long to find a small thing."""
        cells = self.density.shape[-1]
        sums = torch.zeros(2, cells * cells, device=errors.device)
        logs = (errors + errors.median()).log()
        for depth in self.depths:
            points = (origins[:, None] + depth * directions)[depth < walls]
            x, y = ((points.clamp(-1, 1) + 1) * ((cells - 1) / 2)).round().long().T
            own = logs[depth < walls]
            sums.index_add_(1, y * cells + x, torch.stack([own, torch.ones_like(own)]))
        totals, counts = F.avg_pool2d(sums.view(2, cells, cells), 3, 1, 1)
        excess = (totals - counts * logs.mean()) / (counts + 2)
        around = F.avg_pool2d(excess[None], 17, 1, 8, count_include_pad=False)[0]
        self.density[0] = (3 * (excess - around) - 0.8).clamp(-0.8, 1.2)

    def forward(
        self, origins: Tensor, directions: Tensor, walls: Tensor, colours: Tensor, rows: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Rays (B, 2), (B, W, 2) that end on walls at depths (B, W) in `colours` (3, B, W) →
        the opacity (1, h, B, W) and the paint (3, h, B, W). `rays.pierce` repeats the inputs."""
        depths = self.depths
        points = torch.addcmul(origins[:, None, None], depths[:, None], directions[:, :, None])
        spacing = 4 * depths.sqrt() * (FARTHEST**0.5 / len(depths))
        before_wall = ((walls[..., None] - depths) / spacing).clamp(0, 1)
        near, beyond = sample(self.densities(), points)
        mass = torch.stack([near * before_wall, beyond * (1 - before_wall)]) * spacing
        mass = mass.clamp(min=1e-8)  # not a sum, which ONNX's optimiser would drop as adding zero
        seen = mass * (mass - mass.cumsum(-1)).exp()
        total = seen.sum(-1)
        depth = (seen @ depths) / total
        ends = origins[:, None] + depth[..., None] * directions
        phase = depth.log()
        unit = F.normalize(directions, dim=-1)
        things = [total, mass.sum(-1).log() * 0.3, phase * 0.5 + 1, 0.03 / (depth + 0.03)]
        things += [f(phase * k) for k in (2, 5) for f in (torch.sin, torch.cos)]
        things.append(depth / walls.clamp(min=0.02) * 0.2)
        inputs = torch.cat(
            [
                sample(self.codes, ends).flatten(0, 1),
                *things,
                unit.movedim(-1, 0),
                origins.T[..., None].expand(-1, *walls.shape).detach(),
                torch.stack([walls.log() * 0.5 + 1, directions.norm(dim=-1).detach()]),
                colours,
            ]
        )
        hidden = inputs.flatten(1).T
        for layer in islice(self.network, len(self.network) - 1):
            hidden = layer(hidden)
        weight, bias = self.output(rows)
        values = torch.addmm(bias[:, None], weight, hidden.T)
        opacity, paint = values.view(4, -1, *walls.shape).split([1, 3])
        return (opacity - CLEAR).sigmoid(), paint

    def densities(self) -> Tensor:
        return self.density.mul(3).exp()

    def output(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The last layer's weight (4 h, width) and bias (4 h,), for some rows (h,)."""
        last = cast(nn.Linear, self.network[-1])
        weight = last.weight.view(4, self.height, -1)[:, rows].flatten(0, 1)
        return weight, last.bias.view(4, -1)[:, rows].flatten()


def mlp(inputs: int, width: int, outputs: int) -> nn.Sequential:
    """Two hidden layers. The output starts near zero."""
    last = nn.Linear(width, outputs)
    nn.init.normal_(last.weight, std=0.1 / math.sqrt(width))
    nn.init.zeros_(last.bias)
    return nn.Sequential(
        nn.Linear(inputs, width), nn.ReLU(True), nn.Linear(width, width), nn.ReLU(True), last
    )
