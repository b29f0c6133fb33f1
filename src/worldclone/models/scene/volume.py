"""The part of the decoder for worlds that are not made of walls: voxels of colour and density."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from worldclone.models.parts import Kept
from worldclone.models.scene.marching import CHANNELS, LAYERS, OPAQUE, March

EXTENT = 1.3
"""Half the volume's side, in map units: scenery stands beyond the walked area."""
FOG = 0.08
"""The density that the coarsest level starts from."""
LEAST_DENSITY = 0.2
LEAST_SCORE = 0.001
"""A voxel with less of either is dropped. The second bar rises until the rest fit."""
MOST_LEVELS = 6


class Volume(nn.Module):
    """Grids over the ground, each twice as fine as the last and seen up to half as far.

    A voxel is thus about as large as the pixel that shows it, near or far, and a ray takes few
    samples. Each cell of a grid keeps one pillar: the voxels from its lowest thing to its highest.
    """

    spans: Tensor
    """(pillars, 2): each one's first layer and the one after its last, level after level."""
    samples: Tensor
    """(5, S): a depth; its level's cells per map unit, cells a side and first pillar; its say.

    The say scales the voxels' gradients. A voxel just before the lens fills the whole frame, and
    one such view would undo a hundred from farther off.
    """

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
            own = [(k / scale, scale, side, first, min(1, 2 * k / cells)) for k in places]
            samples, first = [*own, *samples], first + side**2
        self.register_buffer("samples", torch.tensor(samples).T.contiguous(), persistent=False)
        self.register_buffer("spans", torch.zeros(first, 2, dtype=torch.uint8))

    @classmethod
    @torch.no_grad()
    def of_fog(cls, cells: int, room: int) -> "Volume":
        """One level, thinly filled as high as there is room for."""
        volume = cls(cells, 1, room)
        volume.spans.view(cells, cells, 2)[1:-2, 1:-2, 1] = room // cells**2
        volume.voxels[:, 3] = FOG
        return volume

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
        count: int | None = None,
    ) -> Tensor:
        """Fans (B, 2), (B, R, 2) of rays with falling `slopes` (h,), from `eye` (1,) above the
        ground → (4, h, B, R): colour, and the light let by, after `count` samples or all."""
        inputs = pillars, self.samples[:, :count], self.voxels, origins + EXTENT, directions
        march: Callable[..., Tensor] = march_all
        if origins.is_cpu and not torch.compiler.is_exporting():
            march = March.apply
        return march(*inputs, slopes, eye).permute(3, 2, 0, 1)

    def depths(self, origins: Tensor, directions: Tensor, slopes: Tensor, eye: Tensor) -> Tensor:
        """As `forward` → (B, R, h): where half of the light is gone, or infinity."""
        rays = origins + EXTENT, directions, slopes, eye
        light = _sample(self.pillars(), self.samples, self.voxels, *rays)[2]
        return torch.where(light[..., 1:] < 0.5, self.samples[0], torch.inf).amin(-1)

    @torch.no_grad()
    def refined(self, shown: Tensor, near: Tensor, room: int) -> "Volume":
        """With one more level, and only the voxels that matter most and their neighbours.

        `shown` (N,) scores how much each voxel shows, and `near` the same from close enough for
        the new level. This is rare work of changing sizes, and is done on the CPU.
        """
        voxels, pillars = self.voxels.cpu(), self.pillars().cpu()
        pillar, layer = _members(pillars)
        dense = voxels[: len(pillar), 3] > LEAST_DENSITY
        shown, near = (x.cpu()[: len(pillar)] * dense for x in (shown, near))
        sides = [self.cells << level for level in range(self.levels)]
        sizes = [side**2 for side in sides]

        def spans_of(kept: Tensor) -> list[Tensor]:
            """Each level's (2, side, side). The first layer is negated, so that max widens both."""
            ends = torch.stack([-layer[kept], layer[kept] + 1]).float()
            spans = torch.full((2, len(pillars)), -float(LAYERS))
            spans.scatter_reduce_(1, pillar[kept].expand(2, -1), ends, "amax")
            return [x.view(2, n, n) for x, n in zip(spans.split(sizes, 1), sides, strict=True)]

        finer, least = Volume(self.cells, self.levels + 1, room), LEAST_SCORE
        while True:
            halved = 2 * spans_of(near > least)[-1].repeat_interleave(2, 1).repeat_interleave(2, 2)
            spans = torch.cat([_widened(x) for x in (*spans_of(shown > least), halved)])
            if (spans[:, 1] - spans[:, 0]).clamp(min=0).sum() <= room:
                break
            least *= 1.3
        finer.spans.copy_(spans)
        pillar, layer = _members(finer.pillars())
        old = int((pillar < len(pillars)).sum())
        finer.voxels[:old] = _fetch(pillars, voxels, pillar[:old], layer[:old])
        cell, side = pillar[old:] - len(pillars), 2 * sides[-1]
        x, y, z = ((place + 0.5) / 2 for place in (cell % side, cell // side, layer[old:]))
        finest = self.samples[2:, 0].cpu()
        finer.voxels[old : len(pillar)] = _blend(pillars, voxels, finest, x, y, z)
        return finer.to(self.voxels.device)


def march_all(
    pillars: Tensor,
    samples: Tensor,
    voxels: Tensor,
    origins: Tensor,
    directions: Tensor,
    slopes: Tensor,
    eye: Tensor,
) -> Tensor:
    """As `March`, by taking every sample on every ray: more work, but fit for a GPU or a graph."""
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
    last three rows of `Volume.samples`."""
    side, first, say = level
    x, y = ((place - 0.5).nan_to_num().clamp(min=0).minimum(side - 2) for place in (x, y))
    i, j, k = x.floor(), y.floor(), (z - 0.5).floor()
    corner, layer = first.long() + (j * side + i).long(), k.long()

    def between(shares: Tensor, one: Tensor, other: Tensor) -> Tensor:
        return torch.lerp(one, other, shares[..., None])

    def fetch(pillar: Tensor, layer: Tensor) -> Tensor:
        values = _fetch(pillars, voxels, pillar, layer)
        return between(say, values.detach(), values) if values.requires_grad else values

    sw, se, nw, ne = (
        between(z - 0.5 - k, fetch(pillar, layer), fetch(pillar, layer + 1))
        for pillar in (corner, corner + 1, corner + side.long(), corner + side.long() + 1)
    )
    return between(y - j, between(x - i, sw, se), between(x - i, nw, ne))


def _fetch(pillars: Tensor, voxels: Tensor, pillar: Tensor, layer: Tensor) -> Tensor:
    """(..., 4): some pillars' voxels, or zeros beyond their spans."""
    low, high, zero = pillars[pillar].long().unbind(-1)
    inside = (low <= layer) & (layer < high)
    return F.embedding((zero + layer) * inside, voxels) * inside[..., None]


def _members(pillars: Tensor) -> tuple[Tensor, Tensor]:
    """The pillar and the layer of each voxel in use."""
    low, high, zero = pillars.long().T
    pillar = torch.repeat_interleave((high - low).clamp(min=0))
    return pillar, torch.arange(len(pillar)) - zero[pillar]


def _widened(spans: Tensor) -> Tensor:
    """(2, side, side) as in `spans_of` → (side², 2), a voxel larger all round. The rim stays
    empty, since rays beyond the volume read it."""
    inner = F.max_pool2d(spans[:, :-1, :-1], 3, 1) + 1
    wider = F.pad(inner, (1, 2, 1, 2), value=-LAYERS).flatten(1)
    return torch.stack([-wider[0], wider[1]], 1).clamp(0, LAYERS)
