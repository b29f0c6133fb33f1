"""The per-pixel half of `SceneDecoder.forward` as one compiled loop, for drawing on a CPU.

It has no gradients, and skips whatever is hidden. A test holds the two to the same picture.
"""

from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from worldclone.models.scene.camera import Optics

Values = NDArray[np.float32]

# Numba would turn every sum with a plain literal into double precision.
ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)
GREY_LEVELS, WHITE = np.float32(127.5), np.float32(255)
HIDDEN = np.float32(1e-5)
"""A share of a pixel too small to show in a byte."""


class Lens(NamedTuple):
    """`Optics`, with the few gaps that each pixel mixes listed instead of a whole matrix."""

    slopes: Values  # (H,)
    row_heights: Values  # (H,)
    first_gaps: NDArray[np.uint32]  # (H, W)
    shares: Values  # (H, W, K) of that gap and those after it
    sideways: Values  # (H, W) to the right, per unit of depth

    @classmethod
    def of(cls, optics: Optics) -> "Lens":
        rays, _, slopes, row_heights, mixing = (part.detach().cpu().numpy() for part in optics)
        sideways = (rays[1:] + rays[:-1]) / 2 @ mixing
        mixing = mixing.swapaxes(1, 2)
        count = (mixing > 0).sum(2).max()
        first = (mixing > 0).argmax(2).clip(max=mixing.shape[2] - count)
        shares = np.take_along_axis(mixing, first[..., None] + np.arange(count), 2)
        return cls(slopes, row_heights, first.astype(np.uint32), shares, sideways)


class Surfaces(NamedTuple):
    """The decoder's parameters, under its names for them."""

    bands: Values
    textures: tuple[Values, ...]
    planes: tuple[Values, ...]
    log_heights: Values
    texture_span: Values
    plane_gains: Values
    row_colours: Values


class Sights(NamedTuple):
    """What B cameras meet: their places, their `Hits`, the shading and the veil."""

    origins: Values
    ahead: Values
    depths: Values
    along: Values
    split: Values
    shade: Values
    opacity: Values
    paint: Values


@numba.njit(inline="always")
def clamp(value: np.float32, low: np.float32, high: np.float32) -> np.float32:
    # In this order NaN comes out as `low`, so no pose can lead to an index outside a grid.
    return min(value, high) if value > low else low


@numba.njit(inline="always")
def cell(place: np.float32, count: int) -> tuple[np.uint32, np.uint32, np.float32]:
    """From -1 to 1 → the two cells about it, and the second one's share. The border goes on."""
    last = np.float32(count - 1)
    index = clamp((place + ONE) * HALF * last, ZERO, last)
    first = np.uint32(index)
    return first, np.uint32(min(index + ONE, last)), index - np.float32(first)


@numba.njit(inline="always")
def look_up(
    grid: Values,
    channel: int,
    row: tuple[np.uint32, np.uint32, np.float32],
    column: tuple[np.uint32, np.uint32, np.float32],
) -> np.float32:
    (y0, y1, down), (x0, x1, across) = row, column
    upper = grid[channel, y0, x0] + across * (grid[channel, y0, x1] - grid[channel, y0, x0])
    lower = grid[channel, y1, x0] + across * (grid[channel, y1, x1] - grid[channel, y1, x0])
    return upper + down * (lower - upper)


@numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc", "arcp"}, error_model="numpy")
def _draw_walls(lens: Lens, surfaces: Surfaces, sights: Sights, b: int, layers: Values) -> None:
    """Fill `layers` (R+1, H, 4) with the wall's colour and its cover."""
    eye, top = np.exp(surfaces.log_heights[0]), np.exp(surfaces.log_heights[1])
    low, high = surfaces.texture_span
    middle, slopes, shade = (low + high) / (low - high), lens.slopes, sights.shade
    per_slope = ONE / lens.row_heights
    for r in range(len(layers)):
        depth = sights.depths[b, r]
        above, below = top * np.exp(shade[3, b, r]) / depth, eye / depth
        red, green, blue = shade[0, b, r], shade[1, b, r], shade[2, b, r]
        for y in range(len(slopes)):
            cover = clamp(HALF + (above - slopes[y]) * per_slope[y], ZERO, ONE)
            cover += clamp(HALF + (below + slopes[y]) * per_slope[y], ZERO, ONE) - ONE
            layers[r, y, 0], layers[r, y, 1] = red * cover, green * cover
            layers[r, y, 2], layers[r, y, 3] = blue * cover, cover
    for level, texture in enumerate(surfaces.textures):
        band, (channels, length, height) = surfaces.bands[level], texture.shape
        for r in range(len(layers)):
            gain = ONE / (HALF + HALF * np.exp(-shade[4 + level, b, r]))
            rise = sights.depths[b, r] / (HALF * band * (high - low))
            if band < 1:
                gain *= _inside(sights.along[b, r], length)
            row = cell(sights.along[b, r], length)
            for y in range(len(slopes)):
                up, weight = middle + slopes[y] * rise, gain * layers[r, y, 3]
                if band < 1:
                    weight *= _inside(up, height)
                if weight == 0:
                    continue
                column = cell(up, height)
                value = ZERO
                for c in range(3):
                    if c < channels:
                        value = weight * look_up(texture, c, row, column)
                    layers[r, y, c] += value


@numba.njit(inline="always")
def _inside(place: np.float32, count: int) -> np.float32:
    """What is left of the border's value where a grid fades to zero outside."""
    return clamp(ONE - (abs(place) - ONE) * HALF * np.float32(count - 1), ZERO, ONE)


@numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc", "arcp"}, error_model="numpy")
def draw(lens: Lens, surfaces: Surfaces, sights: Sights, out: NDArray[np.uint8]) -> None:
    """Fill `out` (B, H, W, 3)."""
    count, height, width, _ = out.shape
    layers = np.empty((sights.depths.shape[1], height, 4), np.float32)
    colours, details = surfaces.planes
    splits, opacity, paint = sights.split, sights.opacity, sights.paint
    first_gaps, shares, sideways = lens.first_gaps, lens.shares, lens.sideways
    for b in range(count):
        _draw_walls(lens, surfaces, sights, b, layers)
        for r in range(len(layers) - 1):
            split = splits[b, r]
            for y in range(height):
                for c in range(4):
                    layers[r, y, c] += split * (layers[r + 1, y, c] - layers[r, y, c])
        (x0, y0), (cos, sin) = sights.origins[b], sights.ahead[b]
        for y in range(height):
            slope = lens.slopes[y]
            depth = np.exp(surfaces.log_heights[int(slope >= 0)]) / max(
                abs(slope), np.float32(1e-3)
            )
            colour_gain, detail_gain = surfaces.plane_gains[:, y]
            row_red, row_green, row_blue = surfaces.row_colours[:, y]
            for x in range(width):
                red, green, blue, cover = ZERO, ZERO, ZERO, ZERO
                for k in range(shares.shape[2]):
                    gap, share = np.uint32(first_gaps[y, x] + k), shares[y, x, k]
                    red += share * layers[gap, y, 0]
                    green += share * layers[gap, y, 1]
                    blue += share * layers[gap, y, 2]
                    cover += share * layers[gap, y, 3]
                shown = ONE - cover
                if shown > HIDDEN:
                    east = x0 + depth * (cos + sideways[y, x] * sin)
                    north = (y0 + depth * (sin - sideways[y, x] * cos) + np.sign(slope)) * HALF
                    row, column = cell(north, details.shape[1]), cell(east, details.shape[2])
                    detail = detail_gain * look_up(details, 0, row, column)
                    row, column = cell(north, colours.shape[1]), cell(east, colours.shape[2])
                    red += shown * (
                        row_red + detail + colour_gain * look_up(colours, 0, row, column)
                    )
                    green += shown * (
                        row_green + detail + colour_gain * look_up(colours, 1, row, column)
                    )
                    blue += shown * (
                        row_blue + detail + colour_gain * look_up(colours, 2, row, column)
                    )
                veiled = opacity[0, y, b, x]
                out[b, y, x, 0] = _byte(red + veiled * (paint[0, y, b, x] - red))
                out[b, y, x, 1] = _byte(green + veiled * (paint[1, y, b, x] - green))
                out[b, y, x, 2] = _byte(blue + veiled * (paint[2, y, b, x] - blue))


@numba.njit(inline="always")
def _byte(colour: np.float32) -> np.uint8:
    return np.uint8(clamp((colour + ONE) * GREY_LEVELS + HALF, ZERO, WHITE))
