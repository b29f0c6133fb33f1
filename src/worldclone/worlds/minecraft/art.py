"""Pixel art of 16×16 texels, drawn from a colour and a random generator.

Every function gives (16, 16, 4): red, green and blue from 0 to 1, and 0 where there is a hole.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from worldclone.data.episode import Floats
from worldclone.worlds.blocks import Colour

Rng = np.random.Generator

SIDE = 16  # texels
DOWN, ACROSS = np.mgrid[:SIDE, :SIDE]
RING = np.maximum(abs(DOWN - 7.5), abs(ACROSS - 7.5)).astype(int)  # 0 in the middle, 7 at the rim
SOIL, STEM, HEARTWOOD = (0.53, 0.38, 0.26), (0.28, 0.52, 0.18), (0.70, 0.56, 0.34)


def paint(colour: Colour, tone: Floats | float, solid: NDArray[np.bool_] | bool = True) -> Floats:
    """A colour times a tone (16, 16), with holes where `solid` is false."""
    texture = np.empty((SIDE, SIDE, 4))
    texture[..., :3] = np.multiply.outer(tone, colour)
    texture[..., 3] = solid
    return texture


def over(mask: NDArray[np.bool_], front: Floats, back: Floats) -> Floats:
    """One texture where the mask (16, 16) is true, and another elsewhere."""
    return np.where(mask[..., None], front, back)


def tones(rng: Rng, contrast: float, streak: tuple[float, float] = (0, 0)) -> Floats:
    """(16, 16) of five tones around 1, in streaks of about this height and width."""
    noise = ndimage.gaussian_filter(rng.standard_normal((SIDE, SIDE)), streak, mode="wrap")
    return 1 + contrast * np.rint((noise - noise.mean()) / noise.std()).clip(-2, 2)


def plain(rng: Rng, colour: Colour) -> Floats:
    return paint(colour, 1.0)


def smooth(rng: Rng, colour: Colour) -> Floats:
    return paint(colour, tones(rng, 0.035))


def speckled(rng: Rng, colour: Colour) -> Floats:
    return paint(colour, tones(rng, 0.1))


def streaked(rng: Rng, colour: Colour) -> Floats:
    return paint(colour, tones(rng, 0.07, (0, 1.2)))


def turf(rng: Rng, colour: Colour) -> Floats:
    """Soil under a ragged fringe."""
    return over(rng.integers(2, 6, SIDE) > DOWN, speckled(rng, colour), speckled(rng, SOIL))


def bark(rng: Rng, colour: Colour) -> Floats:
    return paint(colour, tones(rng, 0.16, (2.5, 0)))


def birch_bark(rng: Rng, colour: Colour) -> Floats:
    scars = tones(rng, 1, (0, 1.5)) > 2
    return paint(colour, np.where(scars, 0.25, tones(rng, 0.04)))


def rings(rng: Rng, colour: Colour) -> Floats:
    """The cut end of a log whose bark has this colour."""
    return over(RING == 7, bark(rng, colour), paint(HEARTWOOD, 1 - 0.16 * (RING % 2)))


def _courses(rng: Rng, height: int, length: int) -> tuple[Floats, NDArray[np.bool_]]:
    """Staggered bricks -> a tone for each (16, 16), and the joints (16, 16)."""
    course = DOWN // height
    along = (ACROSS + course % 2 * length // 2) % SIDE
    tone = rng.uniform(0.92, 1.08, (SIDE, SIDE))[course, along // length]
    return tone, (DOWN % height == height - 1) | (along % length == length - 1)


def planks(rng: Rng, colour: Colour) -> Floats:
    tone, joints = _courses(rng, 4, 16)
    return paint(colour, np.where(joints, 0.64, tone) * tones(rng, 0.05, (0, 2)))


def ashlar(rng: Rng, colour: Colour) -> Floats:
    tone, joints = _courses(rng, 8, 16)
    return paint(colour, np.where(joints, 0.62, tone) * tones(rng, 0.05, (0.5, 1)))


def bricks(rng: Rng, colour: Colour) -> Floats:
    tone, joints = _courses(rng, 4, 8)
    mortar = paint(colour, 0.5) + np.array([0.36, 0.42, 0.42, 0])
    return over(joints, mortar, paint(colour, tone * tones(rng, 0.05)))


def cobbles(rng: Rng, colour: Colour) -> Floats:
    """Voronoi cells on a torus, with dark seams."""
    centres = (np.mgrid[:3, :3].reshape(2, 9) + rng.random((2, 9))) * SIDE / 3
    offsets = (np.stack([DOWN, ACROSS])[:, None] - centres[..., None, None] + 8) % SIDE - 8
    distances = np.hypot(*offsets)
    nearest, second = np.sort(distances, 0)[:2]
    tone = rng.uniform(0.95, 1.3, 9)[distances.argmin(0)]
    return paint(colour, np.where(second - nearest < 0.9, 0.66, tone) * tones(rng, 0.05))


def ribbed(rng: Rng, colour: Colour) -> Floats:
    return paint(colour, np.where(ACROSS % 4 == 0, 0.75, tones(rng, 0.05, (2, 0))))


def leaves(rng: Rng, colour: Colour) -> Floats:
    return paint(colour, tones(rng, 0.2), tones(rng, 1, (0.5, 0.5)) > 0)


def glass(rng: Rng, colour: Colour) -> Floats:
    glints = np.isin(DOWN + ACROSS, (7, 24)) & (abs(DOWN - ACROSS) < 4)
    return paint(colour, tones(rng, 0.04), (RING == 7) | glints)


def fence(rng: Rng, colour: Colour) -> Floats:
    post, rails = abs(ACROSS - 7.5) < 2, np.isin(DOWN, (1, 2, 3, 7, 8, 9))
    return paint(colour, np.where(post, 1, 0.85) * tones(rng, 0.06, (1, 1)), post | rails)


def nothing(rng: Rng, colour: Colour) -> Floats:
    return paint(colour, 1.0, False)


def tuft(rng: Rng, colour: Colour) -> Floats:
    tips = rng.integers(3, 12, SIDE) + abs(ACROSS - 7.5) / 2
    return paint(colour, tones(rng, 0.12, (2, 0)), (tips < DOWN) & (ACROSS % 3 > 0))


def stalks(rng: Rng, colour: Colour) -> Floats:
    return paint(colour, tones(rng, 0.1, (1, 0)), ACROSS % 5 > 2)


def flower(rng: Rng, colour: Colour) -> Floats:
    aside = abs(ACROSS - 7.5)
    green = ((aside < 1) & (DOWN > 7)) | ((aside < 4) & (abs(DOWN + aside - 14.5) < 1))
    return over(np.hypot(DOWN - 6, aside) < 2.9, speckled(rng, colour), paint(STEM, 1.0, green))
