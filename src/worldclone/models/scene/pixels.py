"""The per-pixel half of `SceneDecoder.forward` in compiled loops, for drawing on a CPU.

They have no gradients, and skip whatever is hidden. They work down each column, eight rows at a
time, so H is padded to whole lanes.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldclone.models.scene.camera import Optics
from worldclone.models.scene.compiled import Values, cell, clamp, exp, inlined, kernel, look_up, mix
from worldclone.models.scene.lanes import WIDTH, Lanes, absolute, load, some_positive, spread, store
from worldclone.models.scene.residual_field import CLEAR

HIDDEN = 1e-5
"""A share of a pixel too small to show in a byte."""


class Lens(NamedTuple):
    """`Optics`, with the few gaps that each column mixes listed instead of a whole matrix."""

    slopes: Values  # (H,)
    per_slope: Values  # (H,) rows
    firsts: NDArray[np.int64]  # (W+1,) where each column's entries begin
    gaps: NDArray[np.int64]  # (entries,)
    shares: Values  # (entries, H)
    sideways: Values  # (W, H) to the right, per unit of depth

    @classmethod
    def of(cls, optics: Optics, rows: NDArray[np.int64]) -> "Lens":
        rays, _, *by_row = (part.detach().numpy() for part in optics)
        slopes, row_heights, mixing = (part[rows] for part in by_row)
        sideways, mixed = (rays[1:] + rays[:-1]) / 2 @ mixing, (mixing.T > HIDDEN).any(2)
        firsts = np.append(0, mixed.sum(1).cumsum())
        parts = firsts, np.argwhere(mixed)[:, 1], mixing.T[mixed], sideways.T
        return cls(slopes, 1 / row_heights, *map(np.ascontiguousarray, parts))


class Surfaces(NamedTuple):
    """The decoder's parameters, under its names for them, and for the rows that are drawn."""

    detailed: bool
    bands: Values
    textures: tuple[Values, ...]
    planes: tuple[Values, ...]
    heights: Values
    texture_span: Values
    plane_depths: Values
    plane_sides: Values
    plane_gains: Values
    row_colours: Values


class Sights(NamedTuple):
    """What B cameras meet: their places, their `Hits`, and what the two networks make of them."""

    origins: Values
    ahead: Values
    depths: Values
    along: Values
    split: Values
    shade: Values  # (B, R+1, at least 4 + levels)
    veil: Values  # (B, W, 4 H)


@kernel
def draw(lens: Lens, surfaces: Surfaces, sights: Sights, out: NDArray[np.uint8]) -> None:
    """Fill `out` (B, h, W, 3)."""
    count, rows, width, _ = out.shape
    walls = np.empty((sights.depths.shape[1], 4, len(lens.slopes)), np.float32)
    picture = np.empty((width, 4, len(lens.slopes)), np.float32)
    for b in range(count):
        _stand_walls(lens, surfaces, sights.depths[b], sights.shade[b], walls)
        if surfaces.detailed:
            _texture(lens, surfaces, sights.depths[b], sights.along[b], sights.shade[b], walls)
        _mix_rays(lens, sights.split[b], walls, surfaces.row_colours, picture)
        if surfaces.detailed:
            _lay_planes(lens, surfaces, sights.origins[b], sights.ahead[b], picture)
            _veil(sights.veil[b], picture)
        for x in range(width):
            for c in range(3):
                for y in range(0, picture.shape[2], WIDTH):
                    level = clamp(load(picture, (x, c, y)) * 127.5 + 128, 0.0, 255.0)
                    store(picture, (x, c, y), level)
            for y in range(rows):
                for c in range(3):
                    out[b, y, x, c] = np.int32(picture[x, c, y])


@inlined
def _stand_walls(
    lens: Lens, surfaces: Surfaces, depths: Values, shade: Values, walls: Values
) -> None:
    """Fill `walls` (R+1, 4, H) with each ray's plain colour, and how much of each row it covers."""
    (eye, top), slopes, per_slope = surfaces.heights, lens.slopes, lens.per_slope
    for r in range(len(walls)):
        above, below = top / depths[r] * exp(spread(shade[r, 3])), eye / depths[r]
        for y in range(0, len(slopes), WIDTH):
            slope, rows = load(slopes, (y,)), load(per_slope, (y,))
            cover = clamp((above - slope) * rows + 0.5, 0.0, 1.0)
            store(walls, (r, 3, y), cover + clamp((below + slope) * rows - 0.5, -1.0, 0.0))
            for c in range(3):
                store(walls, (r, c, y), shade[r, c])


@inlined
def _texture(
    lens: Lens, surfaces: Surfaces, depths: Values, along: Values, shade: Values, walls: Values
) -> None:
    (low, high), slopes = surfaces.texture_span, lens.slopes
    middle = (low + high) / (low - high)
    for level, texture in enumerate(surfaces.textures):
        band, (channels, length, height) = surfaces.bands[level], texture.shape
        border, scale = 1.0 if band >= 1 else 0.0, 2 / band / (high - low)
        for r in range(len(walls)):
            place = spread(along[r])
            gain = 2 * _inside(place, length, border) / (1 + exp(spread(-shade[r, 4 + level])))
            row = cell(place, length)
            for y in range(0, len(slopes), WIDTH):
                up = load(slopes, (y,)) * (depths[r] * scale) + middle
                inside = _inside(up, height, border)
                if some_positive(inside * load(walls, (r, 3, y))):
                    column, weight, value = cell(up, height), gain * inside, spread(0)
                    for c in range(3):
                        if c < channels:
                            value = weight * look_up(texture, c, row, column)
                        store(walls, (r, c, y), load(walls, (r, c, y)) + value)


@inlined
def _inside(places: Lanes, count: int, border: float) -> Lanes:
    """What is left of a grid's value, if beyond its edge it fades to the share `border`."""
    return clamp(1 - (absolute(places) - 1) * ((count - 1) / 2), border, 1.0)


@inlined
def _mix_rays(lens: Lens, splits: Values, walls: Values, behind: Values, picture: Values) -> None:
    """Fill `picture` (W, 4, H) with the walls before each row's colour, and with their cover."""
    firsts, gaps, shares = lens.firsts, lens.gaps, lens.shares
    for r in range(len(walls)):
        for y in range(0, walls.shape[2], WIDTH):
            for c in range(3):
                change = load(walls, (r, c, y)) - load(behind, (c, y))
                store(walls, (r, c, y), change * load(walls, (r, 3, y)))
    values = walls.reshape(len(walls), -1)
    for r, split in enumerate(splits):
        for i in range(0, values.shape[1], WIDTH):
            store(values, (r, i), mix(load(values, (r, i)), load(values, (r + 1, i)), split))
    for x in range(len(picture)):
        for y in range(0, walls.shape[2], WIDTH):
            red, green, blue = load(behind, (0, y)), load(behind, (1, y)), load(behind, (2, y))
            cover = spread(0)
            for n in range(np.uint64(firsts[x]), np.uint64(firsts[x + 1])):
                share = load(shares, (n, y))
                red += share * load(walls, (gaps[n], 0, y))
                green += share * load(walls, (gaps[n], 1, y))
                blue += share * load(walls, (gaps[n], 2, y))
                cover += share * load(walls, (gaps[n], 3, y))
            for c, total in enumerate((red, green, blue, cover)):
                store(picture, (x, c, y), total)


@inlined
def _lay_planes(
    lens: Lens, surfaces: Surfaces, origin: Values, ahead: Values, picture: Values
) -> None:
    """Add the ground's and the ceiling's textures, where the walls leave them in view."""
    (colours, details), gains, sideways = surfaces.planes, surfaces.plane_gains, lens.sideways
    (x0, y0), (cos, sin) = origin, ahead
    for y in range(0, picture.shape[2], WIDTH):
        depth, side = load(surfaces.plane_depths, (y,)), load(surfaces.plane_sides, (y,))
        for x in range(len(picture)):
            shown, right = 1 - load(picture, (x, 3, y)), load(sideways, (x, y))
            if some_positive(shown - HIDDEN):
                east = x0 + depth * (cos + right * sin)
                north = (y0 + depth * (sin - right * cos) + side) * 0.5
                row, column = cell(north, details.shape[1]), cell(east, details.shape[2])
                detail = load(gains, (1, y)) * look_up(details, 0, row, column)
                row, column = cell(north, colours.shape[1]), cell(east, colours.shape[2])
                for c in range(3):
                    colour = detail + load(gains, (0, y)) * look_up(colours, c, row, column)
                    store(picture, (x, c, y), load(picture, (x, c, y)) + shown * colour)


@inlined
def _veil(veil: Values, picture: Values) -> None:
    height = picture.shape[2]
    for x in range(len(picture)):
        for y in range(0, height, WIDTH):
            opacity = 1 / (1 + exp(CLEAR - load(veil, (x, y))))
            for c in range(3):
                paint = load(veil, (x, (c + 1) * height + y))
                store(picture, (x, c, y), mix(load(picture, (x, c, y)), paint, opacity))
