"""The paper's MC-DET in kind: a flat, fenced field with houses, a pond and trees, among hills."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from worldclone.worlds.minecraft.landscape import Land, Landscape
from worldclone.worlds.settings import Settings

WIDTH, LENGTH = 41, 66  # blocks of the field, west to east and south to north
MARGIN = 9  # blocks of scenery around it
GROUND = 2  # the level of the walker's feet
HILLS = 5  # blocks
CEILING = GROUND + HILLS + 8
LOT = 13  # blocks along the square that holds one building or pond
HOUSES = (  # walls, corners and roof
    ("oak_planks", "oak_log", "spruce_planks"),
    ("cobblestone", "oak_log", "oak_planks"),
    ("birch_planks", "spruce_log", "bricks"),
    ("oak_planks", "cobblestone", "dark_oak_planks"),
)
TREES = ("oak", "oak", "oak", "birch", "spruce")
FIELD_TREES, HILL_TREES = 16, 26
PLANTS = {"short_grass": 0.035, "poppy": 0.008, "dandelion": 0.008}  # shares of the grass


class Village(Landscape):
    """The village that the settings' `map_seed` lays out."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, Builder(np.random.default_rng(settings.map_seed)).build())


class Builder:
    """Builds on a grid that includes the margin. Places are (row, column), south-west first."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.names = ["air"]
        self.grid = np.zeros((LENGTH + 2 * MARGIN, WIDTH + 2 * MARGIN, CEILING), np.uint16)
        self.field = np.pad(np.ones((LENGTH, WIDTH), bool), MARGIN)
        self.outside = ndimage.distance_transform_edt(~self.field)  # blocks from the field
        self.taken = (self.outside > 0) & (self.outside < 3)  # no tree grows there

    def build(self) -> Land:
        """Everything, on lots to both sides of a road."""
        self.hills()
        rows, columns = LENGTH // (LOT + 3), (1, WIDTH - LOT - 1)
        lots = [(2 + row * (LOT + 3), column) for row in range(rows) for column in columns]
        places = iter(MARGIN + self.rng.permutation(lots))
        self.road()
        for style in HOUSES:
            self.house(next(places), *style)
        for build in (self.pond, self.tower, self.ruin, self.farm):
            build(next(places))
        self.trees(self.field, FIELD_TREES)
        self.trees(~self.field, HILL_TREES)
        self.plants()
        return Land(self.grid, self.names, MARGIN)

    def block(self, name: str) -> int:
        """The number of a name."""
        if name not in self.names:
            self.names.append(name)
        return self.names.index(name)

    def plot(self, lot: np.ndarray, rows: int, columns: int) -> np.ndarray:
        """Claim a random part of a lot -> a view of it, whose level 0 is the soil."""
        j, i = lot + self.rng.integers([LOT - rows + 1, LOT - columns + 1])
        self.taken[j - 2 : j + rows + 2, i - 2 : i + columns + 2] = True
        return self.grid[j : j + rows, i : i + columns, GROUND - 1 :]

    def turned(self, plot: np.ndarray) -> np.ndarray:
        """A view of a plot from a random side."""
        return np.rot90(plot, int(self.rng.integers(4)))

    def noise(self, shape: tuple[int, ...], scale: float) -> np.ndarray:
        """Smooth noise from 0 to 1, with blobs about `scale` blocks wide."""
        noise = ndimage.gaussian_filter(self.rng.random(shape), scale)
        return (noise - noise.min()) / np.ptp(noise)

    def hills(self) -> None:
        """Flat turf that rises beyond the fence, so that no view ends in the void."""
        rise = np.clip((self.outside - 2) / (MARGIN - 3), 0, 1)
        top = GROUND - 1 + np.rint(rise * (2 + (HILLS - 2) * self.noise(self.field.shape, 4)))
        self.grid[np.arange(CEILING) < top[..., None]] = self.block("dirt")
        self.grid[np.arange(CEILING) == top[..., None]] = self.block("grass_block")

    def road(self) -> None:
        """A gravel road that winds from south to north."""
        bends = np.rint(6 * self.noise((LENGTH,), 5) - 3).astype(int)
        for j, i in enumerate(MARGIN + WIDTH // 2 + bends, MARGIN):
            self.grid[j, i - 1 : i + 2, GROUND - 1] = self.block("gravel")
            self.taken[j, i - 1 : i + 2] = True

    def house(self, lot: np.ndarray, walls: str, corners: str, roof: str) -> None:
        """One room with windows and an open doorway, under a stepped roof with eaves."""
        plot = self.plot(lot, 9, 9 + 2 * int(self.rng.integers(2)))
        plot = self.turned(plot)
        room = plot[1:-1, 1:-1]
        room[..., :5] = self.block(walls)
        room[..., :2] = self.block("cobblestone")
        room[1:-1, 1:-1, 0] = self.block("oak_planks")
        for level in range(len(plot) // 2 + 1):
            room[max(level - 1, 0) : len(plot) - 1 - level, :, 4 + level] = self.block(walls)
            plot[[level, -1 - level], :, 4 + level] = self.block(roof)
        room[2:-2:2, :, 2] = room[:, 2:-2:2, 2] = self.block("glass")
        room[:: len(room) - 1, :: room.shape[1] - 1, 1:5] = self.block(corners)
        room[1:-1, 1:-1, 1:4] = room[0, 2:4, 1:3] = 0

    def tower(self, lot: np.ndarray) -> None:
        """Solid stone with battlements."""
        plot = self.plot(lot, 5, 5)
        plot[..., :9] = self.block("stone_bricks")
        plot[..., :3] = self.block("cobblestone")
        plot[2, :, 6] = plot[:, 2, 6] = self.block("coal_block")
        plot[::2, ::2, 9] = self.block("stone_bricks")
        plot[2, 2, 9] = 0

    def ruin(self, lot: np.ndarray) -> None:
        """Two broken stone walls that meet at a corner."""
        plot = self.turned(self.plot(lot, 8, 9))
        stones = [self.block(name) for name in ("stone", "cobblestone", "mossy_cobblestone")]
        for column in (*plot[0], *plot[1:, 0]):
            height = self.rng.integers(3, 6)  # too high to climb
            column[:height] = self.rng.choice(stones, height)

    def pond(self, lot: np.ndarray) -> None:
        """Water with a sandy shore and some reeds."""
        plot = self.plot(lot, LOT, LOT)
        offsets = np.indices((LOT, LOT)) - LOT // 2
        radius = np.hypot(*offsets) + 2.5 * self.noise((LOT, LOT), 2)
        plot[radius < 7.2, 0] = self.block("sand")
        plot[radius < 5.8, 0] = self.block("water")
        reeds = (abs(radius - 6.3) < 0.5) & (self.rng.random((LOT, LOT)) < 0.12)
        plot[reeds, 1:3] = self.block("sugar_cane")

    def farm(self, lot: np.ndarray) -> None:
        """Wheat to both sides of a ditch, inside a frame of logs, and a stack of hay."""
        plot = self.plot(lot, 9, 7)
        plot[..., 0] = self.block("oak_log")
        plot[1:-1, 1:-1, :2] = self.block("farmland"), self.block("wheat")
        plot[1:-1, 3, :2] = self.block("water"), 0
        plot[0, :2, 1:3] = self.block("hay_block")

    def trees(self, region: np.ndarray, count: int) -> None:
        """Up to `count` trees, whose leaves start above the walker's head."""
        within_grid = np.pad(np.ones(np.subtract(region.shape, 4), bool), 2)
        for _ in range(count):
            places = np.argwhere(region & within_grid & ~self.taken)
            if not len(places):
                return
            j, i = self.rng.choice(places)
            self.taken[max(j - 4, 0) : j + 5, max(i - 4, 0) : i + 5] = True
            wood, trunk = self.rng.choice(TREES), self.rng.integers(2, 4)
            foot = int((self.grid[j, i] == self.block("grass_block")).argmax()) + 1
            spread = abs(np.indices((5, 5)) - 2).sum(0)
            for level, reach in enumerate((3, 1, 2, 1, 0) if wood == "spruce" else (4, 3, 2, 1)):
                layer = self.grid[j - 2 : j + 3, i - 2 : i + 3, foot + trunk + level]
                crown = (spread <= reach) & (layer == 0)
                if reach == 2 and wood != "spruce":
                    crown[[0, -1]] = crown[:, [0, -1]] = False
                layer[crown] = self.block(f"{wood}_leaves")
            self.grid[j, i, foot : foot + trunk + 3] = self.block(f"{wood}_log")

    def plants(self) -> None:
        """Tufts and flowers on bare grass."""
        for name, share in PLANTS.items():
            bare = (self.grid[..., :-1] == self.block("grass_block")) & (self.grid[..., 1:] == 0)
            self.grid[..., 1:][bare & (self.rng.random(bare.shape) < share)] = self.block(name)
