"""The surfaces that a pose clone draws, fused from its depth maps. Lengths are in steps."""

from itertools import product
from typing import NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray

from worldclone import progress
from worldclone.clone import Clone
from worldclone.data.episode import Floats, Frames
from worldclone.data.errors import InputError
from worldclone.data.frames import fit_size
from worldclone.survey.codec import PoseCodec

VIEW_PIXELS = 64
VIEW_SPACING, MOST_PLACES = 2.0, 600
PLACES_AT_ONCE = 16
FARTHEST = 14.0
"""Beyond it, a pixel is wider than a cell."""
GRAZING = 0.12
"""The cosine below which a ray is taken to pass an edge, and not to meet a surface."""
CELL, MOST_CELLS = 0.4, 1 << 24
FINE = 3
"""Points are merged in cells of this many to a cell's side."""
LEAST_SUPPORT = 0.05
"""A grid node with less weight of points about it has no signed distance."""


class Cloud(NamedTuple):
    """Oriented points. The eye is usually at z = 0."""

    points: Floats
    normals: Floats
    colours: Floats
    weights: Floats

    def merged(self, cell: float) -> "Cloud":
        """The weighted mean in each cell."""
        cells = np.floor((self.points - self.points.min(0)) / cell).astype(np.int64)
        _, groups = np.unique(np.ravel_multi_index(cells.T, cells.max(0) + 1), return_inverse=True)
        totals = np.bincount(groups, self.weights).astype(float)
        points, normals, colours = (
            np.stack([np.bincount(groups, x * self.weights) / totals for x in part.T], 1)
            for part in self[:3]
        )
        return Cloud(points, normals, colours, totals)


@torch.inference_mode()
def scan(clone: Clone) -> Cloud:
    """Look all round from places all over the free ground."""
    ground, size = clone.ground("glb"), fit_size(clone.info.size, VIEW_PIXELS)
    low, high = ground.bounds()
    xs, ys = np.arange(low.real, high.real, 0.25), np.arange(low.imag, high.imag, 0.25)
    free = (grid := xs + 1j * ys[:, None])[ground.is_free(grid)]
    free = np.random.default_rng(0).permutation(free)
    spacing = max(VIEW_SPACING, 0.25 * (len(free) / MOST_PLACES) ** 0.5)
    places = free[np.unique((free / spacing).round(), return_index=True)[1]]

    codec = cast(PoseCodec, clone.codec)
    mount, rays, field_of_view = codec.scene.lens(size)
    turns, parts = int(360 / field_of_view) + 1, []
    for first in progress.track(range(0, len(places), PLACES_AT_ONCE), "scanning"):
        at = places[first : first + PLACES_AT_ONCE].repeat(turns)
        heading = (np.arange(len(at)) + first + np.arange(len(at)) // turns / 3) * 2 * np.pi / turns
        poses = torch.from_numpy(np.column_stack([at.real, at.imag, heading])).to(codec.motions)
        depths = codec.scene.depths(poses, size).cpu().numpy()
        eyes = at + np.exp(1j * heading) * complex(*mount[:2])
        flat = np.exp(1j * (heading + mount[2]))[:, None, None] * (rays[..., 0] + 1j * rays[..., 1])
        sights = np.stack(np.broadcast_arrays(flat.real, flat.imag, rays[..., 2]), -1)
        points = np.column_stack([eyes.real, eyes.imag, codec.scene.heights(poses).cpu()])[
            :, None, None
        ]
        points = points + depths[..., None] * sights
        colours = codec.scene.frames(poses, size)
        parts += _seen(points, sights, depths, colours.cpu().numpy())
    if not parts:
        raise InputError(clone, "it draws no surface near its map", "Export it in another format.")
    return Cloud(*map(np.concatenate, zip(*parts, strict=True))).merged(CELL / FINE)


def triangulate(cloud: Cloud) -> tuple[Floats, NDArray[np.int64]]:
    """Vertices and faces at the zero of the points' moving least-squares signed distance."""
    from skimage.measure import marching_cubes

    cell = max(CELL, (np.prod(np.ptp(cloud.points, axis=0)) / MOST_CELLS) ** (1 / 3))
    points, normals, _, weights = cloud.merged(cell / 2)
    first = points.min(0) - 3 * cell
    cells = (points - first) / cell
    shape = cells.max(0).astype(int) + 4
    distances, totals = np.zeros((2, shape.prod()), np.float32)
    for offset in product(range(-1, 3), repeat=3):
        nodes = cells.astype(int) + offset
        gaps, index = nodes - cells, np.ravel_multi_index(nodes.T, shape)
        shares = np.exp(-np.square(gaps).sum(1)) * np.minimum(weights, 1)
        np.add.at(distances, index, (shares * (gaps * normals).sum(1)).astype(np.float32))
        np.add.at(totals, index, shares.astype(np.float32))
    known = (totals > LEAST_SUPPORT).reshape(shape)
    field = np.where(known, (distances / totals.clip(min=LEAST_SUPPORT)).reshape(shape), 1)
    vertices, faces, _, _ = marching_cubes(field, 0, allow_degenerate=False)
    # Where the known nodes end, the sign changes with no surface there.
    between = known[*np.floor(vertices).astype(int).T] & known[*np.ceil(vertices).astype(int).T]
    return first + cell * vertices, faces[between[faces].all(1)]


def _seen(points: Floats, sights: Floats, depths: Floats, colours: Frames) -> list[Cloud]:
    """Of views (N, H, W, ·), what is near and faces the camera, if anything is."""
    normals = np.cross(*np.gradient(points, axis=(1, 2)))
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True) + 1e-12
    facing = -(normals * sights).sum(-1) / np.linalg.norm(sights, axis=-1)
    kept = (facing > GRAZING) & (depths < FARTHEST)
    weights = facing[kept] / depths[kept].clip(min=1) ** 2 * FARTHEST
    cloud = Cloud(points[kept], normals[kept], colours[kept].astype(float), weights)
    return [cloud.merged(CELL / FINE)] if kept.any() else []
