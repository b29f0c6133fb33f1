"""Pose → frame and depth, from the voxels, as a clone stores them."""

from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field as Bounded
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from worldclone.data.errors import InputError
from worldclone.data.frames import Size
from worldclone.models.parts import Config, Kept
from worldclone.models.scene.compiled import Values
from worldclone.models.scene.renderer import Lens, Preview, Renderer, as_pictures
from worldclone.models.scene.terrain import Terrain, TerrainSpec
from worldclone.models.scene.voxels import cells, drawing
from worldclone.models.scene.voxels.field import Field
from worldclone.models.scene.voxels.grid import BRICK, MOST_BRICKS, Level
from worldclone.models.scene.voxels.pinhole import Pinhole, pixel_centres
from worldclone.models.scene.voxels.reference import TensorGrid

MOST_VOXELS = 1 << 28
MOST_SAMPLES = 1024
PIECE_RAYS = 1 << 17
PREVIEW_SIDE = 64


class LevelSpec(Config):
    cell: PositiveFloat
    first: int = Bounded(ge=0, le=MOST_SAMPLES)
    last: int = Bounded(ge=1, le=MOST_SAMPLES)
    runs: int = Bounded(ge=0, le=MOST_VOXELS)


class VoxelSpec(Config):
    size: tuple[PositiveInt, PositiveInt]
    levels: list[LevelSpec] = Bounded(min_length=2, max_length=32)
    voxels: int = Bounded(ge=1, le=MOST_VOXELS)
    terrain: TerrainSpec | None = None


class View(NamedTuple):
    """What does not depend on the pose."""

    directions: Tensor
    """(h, w, 3) in the camera's axes."""
    tiles: drawing.Tiles
    mount: Values


class VoxelRenderer(Renderer):
    """A pose may have up to six numbers, as for `Pinhole`. A terrain gives the height."""

    kind = "voxels"
    Spec = VoxelSpec

    runs: Tensor
    """int16 (n, 4): each level's cells, as `cells.to_runs` gives them."""
    voxels: Tensor
    """int8 (V, 4)."""

    def __init__(self, spec: VoxelSpec) -> None:
        super().__init__(spec)
        self.size, self.camera = spec.size, Pinhole(spec.size)
        self.terrain = Terrain(spec.terrain) if spec.terrain else None
        runs = sum(level.runs for level in spec.levels)
        self.register_buffer("runs", torch.zeros(runs, 4, dtype=torch.int16))
        self.register_buffer("voxels", torch.zeros(spec.voxels, 4, dtype=torch.int8))
        self._field: Kept[Field] = Kept()
        self._tables: Kept[TensorGrid] = Kept()
        self._views: Kept[dict[Size, View]] = Kept()
        self.register_load_state_dict_post_hook(VoxelRenderer._check_runs)

    @staticmethod
    def of(
        field: Field, camera: Pinhole, size: Size, terrain: Terrain | None = None
    ) -> "VoxelRenderer":
        runs = [cells.to_runs(level.cells) for level in field.levels]
        levels = [
            LevelSpec(cell=level.cell, first=level.first, last=level.last, runs=len(own))
            for level, own in zip(field.levels, runs, strict=True)
        ]
        ground = terrain.spec if terrain else None
        renderer = VoxelRenderer(
            VoxelSpec(size=size, levels=levels, voxels=len(field.voxels), terrain=ground)
        )
        renderer.runs, renderer.voxels = map(torch.from_numpy, (np.concatenate(runs), field.voxels))
        renderer.camera, renderer.terrain = camera, terrain
        return renderer.to(camera.offset.device)

    def field(self) -> Field:
        return self._field.get(self.voxels, self._checked_field)

    def _checked_field(self) -> Field:
        levels = [
            Level(level.cell, level.first, level.last, cells.from_runs(own))
            for level, own in zip(self.spec.levels, self._runs_by_level(), strict=True)
        ]
        field = Field(levels, self.voxels.cpu().numpy())
        if field.grid.starts[-1, 2] != len(self.voxels) or not len(field.grid.slots):
            raise InputError("clone", "its voxels do not fit their cells", "Train it again.")
        return field

    def _check_runs(self, *_: object) -> None:
        """The tables that are built from stored runs must be of a bounded size."""
        for level, runs in zip(self.spec.levels, self._runs_by_level(), strict=True):
            lengths, starts = runs[:, 3].astype(np.int64), cells.pack(runs[:, :3])
            sides = np.ptp(runs[:, :3].astype(float), axis=0) + lengths.max() if len(runs) else 0
            if (
                level.first > level.last
                or (lengths < 1).any()
                or (np.diff(starts) < lengths[:-1]).any()
                or lengths.sum() > self.spec.voxels
                or np.prod(np.divide(sides, BRICK) + 1) > MOST_BRICKS
            ):
                raise ValueError("its voxels are out of order")

    def _runs_by_level(self) -> list[np.ndarray]:
        ends = np.cumsum([level.runs for level in self.spec.levels])
        return np.split(self.runs.cpu().numpy(), ends[:-1])

    def frames(self, poses: Tensor, size: Size | None = None) -> Tensor:
        return self.draw(poses, self.view(size))[0]

    def depths(self, poses: Tensor, size: Size | None = None) -> Tensor:
        """The sky lies just behind the coarsest level."""
        farthest = max(level.last * level.cell for level in self.spec.levels[:-1])
        return self.draw(poses, self.view(size))[1].clamp_(max=farthest)

    @torch.no_grad()
    def lens(self, size: Size | None = None) -> Lens:
        camera = self.camera
        level = camera.offset.new_tensor([[0, 0, -camera.angles[0].item()]])
        rays = self.view(size).directions @ camera.extrinsics(level)[1][0].T
        mount = np.array([*camera.offset.tolist(), camera.angles[0].item()])
        return Lens(mount, rays.cpu().numpy(), camera.field_of_view())

    @torch.no_grad()
    def heights(self, poses: Tensor) -> Tensor:
        return super().heights(poses) if self.terrain is None else self.terrain(poses)[:, -1]

    def preview(self, rows: int, columns: int) -> Preview:
        return PixelPreview(self, min(rows, PREVIEW_SIDE), min(columns, PREVIEW_SIDE))

    def view(self, size: Size | None = None) -> View:
        size = size or self.size
        if torch.compiler.is_exporting():
            assert self._views.value, "a graph takes an earlier call's tables as its constants"
            return self._views.value[size]
        known = self._views.get(self.camera, dict)
        if size not in known:
            down, across = (pixel_centres(count, self.voxels.device) for count in size)
            known[size] = self.view_of(self.camera.directions(down[:, None], across).detach())
        return known[size]

    def view_of(self, directions: Tensor) -> View:
        mount = torch.cat([self.camera.offset, self.camera.angles]).detach().cpu().numpy()
        return View(directions, drawing.Tiles.of(directions.cpu().numpy()), mount)

    @torch.no_grad()
    def draw(self, poses: Tensor, view: View) -> tuple[Tensor, Tensor]:
        """Poses (N, 3 to 6) → uint8 (N, h, w, 3) and depths (N, h, w)."""
        shape, poses = view.directions.shape, poses if self.terrain is None else self.terrain(poses)
        if torch.compiler.is_exporting():
            assert self._tables.value
            colours, depths = self._by_tensors(self._tables.value, poses, view)
        elif self.voxels.is_cpu:
            given = self.field().atlas, view.mount, poses.detach().numpy(), view.tiles
            colours, depths = map(torch.from_numpy, drawing.draw(*given))
        else:
            pieces = poses.split(max(1, PIECE_RAYS // (shape[0] * shape[1])))
            drawn = [self._by_tensors(self.tables(), piece, view) for piece in pieces]
            colours, depths = (torch.cat(parts) for parts in zip(*drawn, strict=True))
        return colours.view(-1, *shape), depths.view(-1, *shape[:2])

    def prepare_export(self) -> None:
        self.tables()

    def tables(self) -> TensorGrid:
        return self._tables.get(
            self.runs, lambda: TensorGrid(self.field().grid, self.voxels.device)
        )

    def _by_tensors(self, tables: TensorGrid, poses: Tensor, view: View) -> tuple[Tensor, Tensor]:
        samples = tables.march(
            self.voxels, *self.camera.rays(poses, view.directions.view(1, -1, 3))
        )
        return (samples.colours * 127.5 + 128).clamp(0, 255).to(torch.uint8), samples.medians


class PixelPreview(Preview):
    """The same few pixels of the drawn and of the real frames, so that the two agree exactly."""

    def __init__(self, renderer: VoxelRenderer, rows: int, columns: int) -> None:
        super().__init__(renderer, rows, columns)
        down, across = (
            ((torch.arange(some, device=self.device) + 0.5) * (every / some)).long()
            for some, every in zip(self.size, renderer.size, strict=True)
        )
        self.pixels, self.voxels = (down[:, None], across), renderer
        self.view = renderer.view_of(renderer.view().directions[self.pixels])

    def of(self, frames: Tensor) -> Tensor:
        return as_pictures(frames[:, *self.pixels])

    def draw(self, poses: Tensor) -> Tensor:
        return as_pictures(self.voxels.draw(poses, self.view)[0])
