"""Leaving out the triangles that cannot change a picture, since Mesa pays for each that it gets."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.spatial import KDTree

from worldclone.data.episode import Floats
from worldclone.data.frames import Size
from worldclone.worlds.mesh.model import Part

CLUSTER = 64  # triangles
SNAP = 0.01  # pixels by which the rasteriser may move a corner


class Clusters(NamedTuple):
    """Groups of triangles that lie together, in the order of their parts."""

    faces: NDArray[np.uint32]  # (F, 3), into the points of all parts
    corners: NDArray[np.float32]  # (F, 3, 3)
    spans: NDArray[np.int64]  # (C, 3): the part, the first face, and the one after the last
    bounds: Floats  # (C, 2, 3)


def cluster(parts: list[Part]) -> Clusters:
    """The leaves of each part's k-d tree."""
    faces, spans, bounds, points, count = [], [], [], 0, 0
    for number, part in enumerate(parts):
        corners = part.points[part.faces]
        nodes = [KDTree(corners.mean(1), CLUSTER).tree]
        while nodes:
            node = nodes.pop()
            if isinstance(node, KDTree.innernode):
                nodes += [node.less, node.greater]
                continue
            members = np.sort(node.idx)
            faces.append(part.faces[members] + points)
            spans.append((number, count, count + len(members)))
            bounds.append((corners[members].min((0, 1)), corners[members].max((0, 1))))
            count += len(members)
        points += len(part.points)
    joined = np.concatenate(faces).astype(np.uint32)
    everywhere = np.concatenate([part.points for part in parts], dtype=np.float32)
    return Clusters(joined, everywhere[joined], np.array(spans), np.array(bounds, float))


@njit(cache=True)
def cull(
    clusters: Clusters, eye: Floats, camera: Floats, size: Size, chosen: NDArray[np.uint32]
) -> NDArray[np.int64]:
    """Copy the faces that may cover a sample to `chosen` -> where each part's end there (P,)."""
    faces, corners, spans, bounds = clusters
    planes = camera.copy()  # for points, not for offsets to the eye
    planes[:, 3] -= (camera[:, :3] * eye).sum(1)
    ends, count = np.zeros(spans[-1, 0] + 1, np.int64), 0
    for index in range(len(spans)):
        if _in_frustum(bounds, index, planes):
            for face in range(spans[index, 1], spans[index, 2]):
                if _covers_sample(corners, face, planes, size):
                    for corner in range(3):
                        chosen[count, corner] = faces[face, corner]
                    count += 1
        ends[spans[index, 0]] = count
    return ends


@njit(inline="always")
def _in_frustum(bounds: Floats, index: int, planes: Floats) -> bool:
    inside = True
    for side in range(4):
        sign = 2 * (side % 2) - 1
        reach = planes[3, 3] + sign * planes[side // 2, 3]
        for axis in range(3):
            inward = planes[3, axis] + sign * planes[side // 2, axis]
            reach += inward * bounds[index, int(inward > 0), axis]
        inside &= reach >= 0
    return inside


@njit(inline="always", error_model="numpy")
def _covers_sample(corners: NDArray[np.float32], face: int, planes: Floats, size: Size) -> bool:
    """Whether a triangle's bounds in the picture hold a pixel's centre, or it passes the eye."""
    left, right, top, bottom, ahead = math.inf, -math.inf, math.inf, -math.inf, 0
    for k in range(3):
        x, y, z = corners[face, k, 0], corners[face, k, 1], corners[face, k, 2]
        w = planes[3, 0] * x + planes[3, 1] * y + planes[3, 2] * z + planes[3, 3]
        scale = 0.5 / max(w, 1e-9)
        u = (planes[0, 0] * x + planes[0, 1] * y + planes[0, 2] * z + planes[0, 3]) * scale
        v = (planes[1, 0] * x + planes[1, 1] * y + planes[1, 2] * z + planes[1, 3]) * scale
        left, right, top, bottom = min(left, u), max(right, u), min(top, v), max(bottom, v)
        ahead += w > 1e-9
    covers = _holds_centre(left, right, size[1]) & _holds_centre(top, bottom, size[0])
    return covers if ahead == 3 else ahead > 0


@njit(inline="always")
def _holds_centre(low: float, high: float, pixels: int) -> bool:
    middle = (pixels - 1) / 2
    first = max(np.ceil(low * pixels + middle - SNAP), 0.0)
    return first <= min(high * pixels + middle + SNAP, pixels - 1.0)
