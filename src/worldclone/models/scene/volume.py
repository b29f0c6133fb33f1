"""The volume that clones of format 2 may hold in place of walls. It is drawn, and never trained."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from worldclone.models.parts import Kept
from worldclone.models.scene.volume_marching import CHANNELS, LAYERS, OPAQUE, march

EXTENT = 1.3
"""Half the volume's side, in map units: scenery stands beyond the walked area."""
MOST_LEVELS = 6


class Volume(nn.Module):
    """Grids over the ground, each twice as fine as the last and seen up to half as far.

    A voxel is thus about as large as the pixel that shows it, near or far, and a ray takes few
    samples. Each cell of a grid keeps one pillar: the voxels from its lowest thing to its highest.
    """

    spans: Tensor
    """(pillars, 2): each one's first layer and the one after its last, level after level."""
    samples: Tensor
    """(4, S): a depth, and its level's cells per map unit, cells a side and first pillar."""

    def __init__(self, cells: int, levels: int, room: int) -> None:
        """`cells` across the coarsest level, and `room` for that many voxels in all."""
        super().__init__()
        self.cells, self.levels = cells, levels
        self._pillars: Kept[Tensor] = Kept()
        self.voxels = nn.Parameter(torch.zeros(room, CHANNELS))
        samples: list[tuple[float, ...]] = []
        first = 0
        for level in range(levels):
            side = cells << level
            scale, nearest = side / (2 * EXTENT), 0 if level == levels - 1 else cells // 2 - 1
            places = (k + 0.5 for k in range(nearest, cells))
            own = [(k / scale, scale, side, first) for k in places]
            samples, first = [*own, *samples], first + side**2
        self.register_buffer("samples", torch.tensor(samples).T.contiguous(), persistent=False)
        self.register_buffer("spans", torch.zeros(first, 2, dtype=torch.uint8))

    def pillars(self) -> Tensor:
        """int32 (pillars, 3): the span, and the row of `voxels` that its layer 0 would have.

        An empty pillar spans from `LAYERS` to 0. So does one for which there is no room.
        """

        def make() -> Tensor:
            low, high = self.spans.long().T
            ends = (high - low).clamp(min=0).cumsum(0)
            empty = (high <= low) | (ends > len(self.voxels))
            table = low.masked_fill(empty, LAYERS), high.masked_fill(empty, 0), ends - high
            return torch.stack(table, 1).int()

        return self._pillars.get(self.spans, make)

    def forward(
        self,
        pillars: Tensor,
        origins: Tensor,
        directions: Tensor,
        slopes: Tensor,
        eye: Tensor,
    ) -> Tensor:
        """Fans (B, 2), (B, R, 2) of rays with falling `slopes` (h,), from `eye` (1,) above the
        ground → (4, h, B, R): colour, and the light let by."""
        inputs = pillars, self.samples, self.voxels, origins + EXTENT, directions
        by_loop = origins.is_cpu and not torch.compiler.is_exporting()
        return (march if by_loop else march_all)(*inputs, slopes, eye).permute(3, 2, 0, 1)

    def depths(self, origins: Tensor, directions: Tensor, slopes: Tensor, eye: Tensor) -> Tensor:
        """As `forward` → (B, R, h): where half of the light is gone, or infinity."""
        rays = origins + EXTENT, directions, slopes, eye
        light = _sample(self.pillars(), self.samples, self.voxels, *rays)[2]
        return torch.where(light[..., 1:] < 0.5, self.samples[0], torch.inf).amin(-1)


def march_all(
    pillars: Tensor,
    samples: Tensor,
    voxels: Tensor,
    origins: Tensor,
    directions: Tensor,
    slopes: Tensor,
    eye: Tensor,
) -> Tensor:
    """→ (B, R, h, 4), by taking every sample on every ray, which suits a GPU or a graph."""
    values, clear, light = _sample(pillars, samples, voxels, origins, directions, slopes, eye)
    colour = ((light[..., :-1] * (1 - clear))[..., None] * values[..., :3]).sum(-2)
    return torch.cat([colour, light[..., -1:]], -1)


def _sample(
    pillars: Tensor,
    samples: Tensor,
    voxels: Tensor,
    origins: Tensor,
    directions: Tensor,
    slopes: Tensor,
    eye: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each sample's voxel (B, R, h, S, 4), the share of light that it lets by, and the light that
    reaches each sample and the end (B, R, h, S + 1)."""
    depth, scale = samples[:2]
    x, y = ((origins[:, None, :, None] + directions[..., None] * depth) * scale).split(1, 2)
    values = _blend(pillars, voxels, samples[2:], x, y, (eye + slopes[:, None] * depth) * scale)
    density = values[..., 3].clamp(0, 1)
    clear = (1 - density).square() * (1 + 2 * density)
    return values, clear, F.pad(clear.clamp(min=float(OPAQUE)).log().cumsum(-1), (1, 0)).exp()


def _blend(
    pillars: Tensor, voxels: Tensor, level: Tensor, x: Tensor, y: Tensor, z: Tensor
) -> Tensor:
    """(..., 4): trilinear lookup at places in cells from the corner of a `level`, which is the
    last two rows of `Volume.samples`."""
    side, first = level
    x, y = ((place - 0.5).nan_to_num().clamp(min=0).minimum(side - 2) for place in (x, y))
    i, j, k = x.floor(), y.floor(), (z - 0.5).floor()
    corner, layer = first.long() + (j * side + i).long(), k.long()

    def between(shares: Tensor, one: Tensor, other: Tensor) -> Tensor:
        return torch.lerp(one, other, shares[..., None])

    sw, se, nw, ne = (
        between(z - 0.5 - k, *(_fetch(pillars, voxels, pillar, layer + up) for up in (0, 1)))
        for pillar in (corner, corner + 1, corner + side.long(), corner + side.long() + 1)
    )
    return between(y - j, between(x - i, sw, se), between(x - i, nw, ne))


def _fetch(pillars: Tensor, voxels: Tensor, pillar: Tensor, layer: Tensor) -> Tensor:
    """(..., 4): some pillars' voxels, or zeros beyond their spans."""
    low, high, zero = pillars[pillar].long().unbind(-1)
    inside = (low <= layer) & (layer < high)
    return F.embedding((zero + layer) * inside, voxels) * inside[..., None]
