"""The wall renderer's weights, and its picture as a differentiable function of the pose.

Most of a first-person picture is ground, sky or ceiling, and upright surfaces. Those are drawn
by geometry, which makes them sharp and makes the picture an exact function of the pose. The veil
then paints over each column whatever the geometry cannot express. Some clones of format 2 have
a volume in place of both the walls and the veil.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from worldclone.models.devices import float32_by_default
from worldclone.models.parts import Config, Part
from worldclone.models.scene import rays
from worldclone.models.scene.camera import Camera, Optics, directions
from worldclone.models.scene.lookup import sample
from worldclone.models.scene.residual_field import ResidualField, mlp
from worldclone.models.scene.volume import MOST_LEVELS, Volume
from worldclone.models.scene.walls import Hits, Walls


class Texture(Config):
    """One level of the texture that runs along all the walls laid end to end."""

    channels: int = Field(ge=1, le=3)
    """3 for colour, 1 for brightness."""
    length: PositiveInt
    height: PositiveInt
    band: float = Field(default=1.0, gt=0, le=1)
    """The share of the wall's height that it covers. Close up, only eye level is in view."""


class SceneShape(Config):
    """Resolutions count cells across the whole map, whatever its size."""

    rays_per_column: float = Field(default=2.0, ge=1)
    max_rays: PositiveInt = 96
    """Wide frames get fewer rays per column, down to one."""
    max_walls: int = Field(default=768, ge=16)
    code_channels: PositiveInt = 8
    code_lengths: tuple[PositiveInt, ...] = (768, 6144)
    textures: tuple[Texture, ...] = (
        Texture(channels=3, length=3072, height=32),
        Texture(channels=1, length=8192, height=80),
        Texture(channels=1, length=20480, height=48, band=0.25),
    )
    ground_cells: tuple[PositiveInt, PositiveInt] = (192, 512)
    """For colour, and for finer brightness."""
    veil_cells: PositiveInt = 128
    veil_channels: PositiveInt = 8
    veil_samples: PositiveInt = 48
    veil_width: PositiveInt = 96
    volume_cells: int = Field(default=48, ge=8, le=96)
    """Across the volume's coarsest level."""
    voxels: int = Field(default=2_000_000, ge=10_000)

    def room(self, levels: int) -> int:
        """The voxels of a volume of so many levels."""
        return min(self.voxels, self.volume_cells**3 * 3**levels // 6)


class SceneSpec(Config):
    size: tuple[PositiveInt, PositiveInt]
    shape: SceneShape
    volume_levels: int = Field(default=0, ge=0, le=MOST_LEVELS)
    """0 if it draws walls."""


class View(NamedTuple):
    """What does not depend on the pose, and so is worked out once for many frames."""

    rows: Tensor
    """Those of the decoder's own size whose weights are used."""
    optics: Optics
    walls: Tensor
    pillars: Tensor | None


def rows_of(height: int, count: int, phases: Tensor | float = 0.5) -> Tensor:
    """At most `count` evenly spread pixel rows; `phases` from 0 to 1 picks within each stretch."""
    count = min(count, height)
    return ((torch.arange(count) + phases) * (height / count)).long().clamp(max=height - 1)


class SceneDecoder(Part):
    """Colours run from -1 to 1. Poses are in steps, on a map centred on the origin."""

    reach: Tensor
    """Half the map's side, in steps."""
    texture_span: Tensor
    """The lowest and highest points of the wall texture, from eye level."""

    def __init__(self, spec: SceneSpec) -> None:
        super().__init__(spec)
        height, width = size = self.size = spec.size
        shape = self.shape = spec.shape
        self.register_buffer("reach", torch.ones(()))
        self.camera = Camera(size, max(1, min(shape.rays_per_column, shape.max_rays / width)))
        self.walls = Walls(shape.max_walls)
        self.log_heights = nn.Parameter(torch.zeros(2))  # eye above the ground; walls above the eye
        self.row_colours = nn.Parameter(torch.zeros(3, height))

        self.wall_codes = nn.Parameter(torch.zeros(shape.code_channels, shape.max_walls))
        self.codes = nn.ParameterList(
            torch.zeros(shape.code_channels, 1, length) for length in shape.code_lengths
        )
        self.shader = mlp(shape.code_channels + rays.LIGHTING_INPUTS, 48, 4 + len(shape.textures))
        self.register_buffer("texture_span", torch.tensor([-1.0, 1.0]))
        self.textures = nn.ParameterList(
            torch.zeros(level.channels, level.length, level.height) for level in shape.textures
        )

        colour, detail = shape.ground_cells
        # The ground and the ceiling, one above the other in each picture.
        self.planes = nn.ParameterList(
            [torch.zeros(3, 2 * colour, colour), torch.zeros(1, 2 * detail, detail)]
        )
        self.plane_gains = nn.Parameter(torch.ones(2, height))
        self.veil = ResidualField(
            height, shape.veil_cells, shape.veil_channels, shape.veil_samples, shape.veil_width
        )
        self.volume: Volume | None = None
        if levels := spec.volume_levels:
            self.volume = Volume(shape.volume_cells, levels, shape.room(levels))
            self.camera.rays_per_column = 1

    @float32_by_default()
    def view(self, rows: Tensor | None = None, size: tuple[int, int] | None = None) -> View:
        """For some pixel rows (h,), or all, of a picture of its own size or another."""
        height = (size or self.size)[0]
        if rows is None:
            rows = torch.arange(height, device=self.reach.device)
        learned = (2 * rows + 1) * self.size[0] // (2 * height)
        pillars = None if self.volume is None else self.volume.pillars()
        return View(learned, self.camera.optics(rows, size), self.walls.table(), pillars)

    def cast(self, poses: Tensor, view: View) -> tuple[Tensor, Tensor, Hits]:
        """(B, 3) → the cameras' origins in map units, their axes, and what their rays meet."""
        position, ahead = self.camera.place(poses)
        origins = position / self.reach
        return origins, ahead, self.walls.trace(view.walls, origins, ahead, view.optics.rays)

    def forward(self, poses: Tensor, view: View, detailed: bool = True) -> Tensor:
        """(B, 3) as x, y, heading → (3, h, B, W). Walls without detail are flat, with no veil.

        `rays` and `pixels` repeat the walls for the `CpuRenderer`, so all three change together.
        """
        if self.volume is not None:
            return self._by_volume(poses, view)
        optics = view.optics
        origins, ahead, hits = self.cast(poses, view)
        shade = self.shade(hits, ahead, optics, detailed)
        colour, height, gains = shade.split([3, 1, len(self.textures)])
        wall = colour[:, None]
        if detailed:
            for gain, level in zip(2 * gains.sigmoid(), self._texture(hits, optics), strict=True):
                wall = torch.addcmul(wall, level, gain)

        eye, top = self.log_heights.exp()
        nearness = 1 / hits.depths
        per_slope = 1 / optics.row_heights[:, None, None]
        level_row = optics.slopes[:, None, None] * per_slope
        below_top = torch.addcmul(0.5 - level_row, top * height.exp() * nearness, per_slope)
        above_ground = torch.addcmul(0.5 + level_row, eye * nearness, per_slope)
        cover = F.hardtanh(below_top, 0, 1) + F.hardtanh(above_ground, 0, 1) - 1

        # Walls have hard edges and are mixed from the rays; the planes are looked up per pixel.
        wall, cover = (
            torch.lerp(x[..., :-1], x[..., 1:], hits.split) @ optics.mixing
            for x in (wall * cover, cover)
        )
        behind = self.row_colours[:, view.rows, None, None]
        if not detailed:
            return torch.addcmul(wall, behind, 1 - cover)
        picture = torch.addcmul(wall, behind + self._planes(origins, ahead, view), 1 - cover)
        colours = colour.detach()[..., optics.columns]
        opacity, paint = self.veil(origins, *optics.sights(ahead, hits.depths), colours, view.rows)
        return torch.lerp(picture, paint, opacity)

    def _by_volume(self, poses: Tensor, view: View) -> Tensor:
        assert self.volume is not None
        position, ahead = self.camera.place(poses)
        origins, eye = position / self.reach, self.log_heights[:1].exp()
        fan, _, slopes, _, mixing = view.optics
        fans = origins, directions(ahead, (fan[1:] + fan[:-1]) / 2)
        colour, light = (self.volume(view.pillars, *fans, slopes, eye) @ mixing).split(3)
        behind = self.row_colours[:, view.rows, None, None] + self._planes(origins, ahead, view)
        return torch.addcmul(colour, light, behind)

    def shade(self, hits: Hits, ahead: Tensor, optics: Optics, detailed: bool) -> Tensor:
        """(4 + levels, B, R+1): a wall's colour, its relative height, each texture's strength."""
        with torch.no_grad():
            nx, ny = hits.normals.unbind(-1)
            facing = nx * ahead[:, :1] + ny * ahead[:, 1:]
            incidence = facing + optics.rays * (nx * ahead[:, 1:] - ny * ahead[:, :1])
            distance = hits.depths.log() * 0.5 + 1
            lighting = [distance, (0.02 - incidence).abs().log() * 0.5, facing, nx, ny]
            secant = 1 + optics.rays.square()
            lighting += [incidence * secant.rsqrt(), secant.expand_as(nx) - 1]
        code = self.wall_codes.index_select(1, hits.wall.flatten())
        points = F.pad(hits.along.flatten()[:, None], (0, 1))
        for level in list(self.codes)[: None if detailed else 1]:
            code = code + sample(level, points)
        inputs = torch.cat([code, torch.stack(lighting).flatten(1)])
        return self.shader(inputs.T).T.contiguous().view(-1, *nx.shape)

    def _texture(self, hits: Hits, optics: Optics) -> list[Tensor]:
        """Each level's (channels, h, B, R+1)."""
        low, high = self.texture_span
        middle = (low + high) / (low - high)
        values = []
        for level, texture in zip(self.shape.textures, self.textures, strict=True):
            rise = hits.depths * (2 / level.band / (high - low))
            up = torch.addcmul(middle, optics.slopes[:, None, None], rise)
            points = torch.stack([up, hits.along.expand_as(up)], -1)
            values.append(sample(texture, points, "border" if level.band == 1 else "zeros"))
        return values

    def plane_depths(self, slopes: Tensor) -> Tensor:
        """(h,): where each row meets the ground or the ceiling."""
        eye, top = self.log_heights.exp()
        return torch.where(slopes < 0, eye, top) / slopes.abs().clamp(min=1e-3)

    def _planes(self, origins: Tensor, ahead: Tensor, view: View) -> Tensor:
        """(3, h, B, W): the texture of the ground and of the ceiling."""
        fan, slopes = view.optics.rays, view.optics.slopes
        depths = self.plane_depths(slopes)
        sideways = depths[:, None] * ((fan[1:] + fan[:-1]) / 2 @ view.optics.mixing)  # (h, W)
        middle = origins + depths[:, None, None] * ahead
        x = torch.addcmul(middle[..., :1], sideways[:, None], ahead[:, 1:])
        y = torch.addcmul(
            (middle[..., 1:] + slopes.sign()[:, None, None]) / 2,
            sideways[:, None],
            ahead[:, :1] / -2,
        )
        points = torch.stack([x, y], -1)
        gains = self.plane_gains[:, view.rows, None, None]
        colour, detail = (sample(plane, points) for plane in self.planes)
        return torch.addcmul(colour * gains[0], detail, gains[1])
