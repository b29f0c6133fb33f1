"""Textures that are generated, and that tile without a seam."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from worldclone.data.episode import Floats
from worldclone.worlds.blocks import Colour

SIDE = 128  # texels


def grain(rng: np.random.Generator, scale: float) -> Floats:
    """Smooth noise (S, S) of unit spread, with blobs about `scale` texels wide."""
    noise = ndimage.gaussian_filter(rng.standard_normal((SIDE, SIDE)), scale, mode="wrap")
    return (noise - noise.mean()) / noise.std()


def masonry(rng: np.random.Generator, colour: Colour, courses: int, stones: int) -> Floats:
    """Staggered rows of stones that differ in tone, with dark joints -> (S, S, 3)."""
    down, across = np.mgrid[:SIDE, :SIDE] / SIDE
    course, within_course = np.divmod(down * courses, 1)
    stagger = rng.random(courses)[course.astype(int)]
    stone, within_stone = np.divmod((across + stagger) % 1 * stones, 1)
    tone = rng.uniform(0.84, 1.1, (courses, stones))[course.astype(int), stone.astype(int)]
    from_joint = SIDE * np.minimum(within_course / courses, within_stone / stones)
    joints = ndimage.gaussian_filter(np.where(from_joint < 2, 0.55, 1.0), 0.6, mode="wrap")
    tone = tone * joints + 0.03 * grain(rng, 4) + 0.015 * grain(rng, 1)
    return tone[..., None] * colour


def paving(rng: np.random.Generator, colour: Colour) -> Floats:
    """Mottled ground -> (S, S, 3)."""
    patches = np.tanh(3 * grain(rng, 5))
    return (1 + 0.1 * patches + 0.04 * grain(rng, 1.5))[..., None] * colour


def with_disc(texture: Floats, colour: Colour) -> Floats:
    """A texture (S, S, 3) with a round mark in its middle."""
    distance = np.hypot(*(np.mgrid[:SIDE, :SIDE] + 0.5 - SIDE / 2)) / SIDE
    disc = (1 - 3 * distance**2)[..., None] * colour
    return np.where(distance[..., None] < 0.3, disc, texture)
