"""Upright surfaces as polygons on the ground, and where rays meet them."""

from itertools import pairwise
from typing import NamedTuple

import numba
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

# In map units: the map spans -1 to 1.
NEAREST = 2e-4
FARTHEST = 4.0
TEXTURE_GAP = 0.01
"""Spare texture at each end of a wall, since its corners go on moving."""


class Hits(NamedTuple):
    """Where the R + 1 rays of each of B cameras end."""

    wall: Tensor  # (B, R+1) indices
    depths: Tensor  # (B, R+1) along the camera's axis
    normals: Tensor  # (B, R+1, 2)
    along: Tensor  # (B, R+1) from -1 to 1 along all walls laid end to end
    split: Tensor  # (B, R) the share of each gap between rays that looks like its right ray


class Walls(nn.Module):
    """Wall i runs from corner i to corner `following[i]`, with open space on its left.

    There is room for a fixed number; a wall that follows itself is unused.
    """

    following: Tensor
    outward: Tensor
    rulers: Tensor

    def __init__(self, room: int) -> None:
        super().__init__()
        self.corners = nn.Parameter(torch.zeros(room, 2))
        self.retreat = nn.Parameter(torch.zeros(()))  # of all walls together
        self.register_buffer("following", torch.arange(room))
        self.register_buffer("outward", torch.zeros(room, 2))
        self.register_buffer("rulers", torch.zeros(room, 3))
        self.register_load_state_dict_post_hook(Walls._check_indices)

    def _check_indices(self, *_: object) -> None:
        """Compiled loops follow them unchecked. The walls in use come first, ring after ring."""
        following, own = self.following.cpu().numpy(), np.arange(len(self.following))
        used = int((following != own).sum())
        lasts = np.flatnonzero(following[:used] != own[:used] + 1)
        firsts = np.append(0, lasts + 1)
        if (
            firsts[-1] != used
            or (following[lasts] != firsts[:-1]).any()
            or (following != own)[used:].any()
        ):
            raise ValueError("its walls do not form rings")

    @torch.no_grad()
    def set_rings(self, rings: list[NDArray[np.float64]]) -> None:
        """Closed rings of corners (n, 2), each with open space on its left."""
        starts = np.cumsum([0, *map(len, rings)])
        following = np.concatenate([np.roll(np.arange(a, b), -1) for a, b in pairwise(starts)])
        corners = np.concatenate(rings)
        edges = corners[following] - corners
        lengths = np.linalg.norm(edges, axis=1)
        tangents = edges / lengths[:, None]
        before = tangents[np.argsort(following)]
        mitres = (tangents + before) / (1 + (tangents * before).sum(1, keepdims=True)).clip(min=0.5)
        # A ruler turns a point into `along`. It is fixed to the ground, not to the corners.
        ends = np.cumsum(lengths + 2 * TEXTURE_GAP)
        zeros = ends - lengths - TEXTURE_GAP - (tangents * corners).sum(1)
        rulers = np.column_stack([tangents, zeros]) * (2 / ends[-1]) - (0, 0, 1)

        self.retreat.zero_()
        self.following.copy_(torch.arange(len(self.following)))
        for target, values in (
            (self.corners, corners),
            (self.following, following),
            (self.outward, mitres[:, ::-1] * (1, -1)),
            (self.rulers, rulers),
        ):
            target[: len(corners)] = torch.from_numpy(values).to(target.dtype)

    @torch.no_grad()
    def carry_to(self, corners: Tensor) -> None:
        """Move the corners in use to (n, 2), and stretch each wall's texture with them."""
        old, rulers = self.placed()[: len(corners)], self.rulers[: len(corners)]
        following = self.following[: len(corners)]
        first, last = ((x * rulers[:, :2]).sum(1) + rulers[:, 2] for x in (old, old[following]))
        edges = corners[following] - corners
        slopes = edges * ((last - first) / (edges.square().sum(1) + 1e-7))[:, None]
        rulers.copy_(torch.cat([slopes, (first - (slopes * corners).sum(1))[:, None]], 1))
        self.retreat.zero_()
        self.corners[: len(corners)] = corners

    def rings(self) -> list[NDArray[np.float64]]:
        following = self.following.cpu().numpy()
        corners = self.placed().detach().cpu().numpy().astype(np.float64)
        last = np.flatnonzero(following < np.arange(len(following)))
        return [corners[following[i] : i + 1] for i in last]

    def placed(self) -> Tensor:
        """(room, 2): the corners as they stand."""
        return self.corners + self.retreat * self.outward

    def table(self) -> Tensor:
        """(7, walls in use): each wall's first corner, normal and ruler."""
        corners = self.placed()
        x, y = F.normalize(corners[self.following] - corners, dim=1, eps=1e-6).T
        used = int((self.following != torch.arange(len(x), device=x.device)).sum())
        return torch.stack([*corners.T, -y, x, *self.rulers.T])[:, : max(1, used)].contiguous()

    def trace(self, table: Tensor, origins: Tensor, ahead: Tensor, rays: Tensor) -> Hits:
        """Cameras at `origins` (B, 2) facing `ahead` (B, 2), with rising `rays` (R+1,)."""
        inputs = table[:2], self.following[: table.shape[1]], origins, ahead, rays
        if table.is_cpu and not torch.compiler.is_exporting():
            arrays = (x.detach().contiguous().numpy() for x in inputs)
            wall, corner = map(torch.from_numpy, sweep(*arrays))
        else:
            wall, corner = try_all(*(x.detach() for x in inputs))
        # The search only says which walls and corners matter; the gradients come from below.
        x, y, cos, sin = torch.cat([origins, ahead], 1).T[..., None]
        dx, dy = cos + rays * sin, sin - rays * cos
        missed, wall = wall < 0, wall.clamp(min=0)
        cx, cy, nx, ny, rx, ry, zero = table.index_select(1, wall.flatten()).view(-1, *wall.shape)
        depths = ((cx - x) * nx + (cy - y) * ny) / (dx * nx + dy * ny).clamp(max=-1e-4)
        depths = depths.clamp(NEAREST, FARTHEST).masked_fill(missed, FARTHEST)
        along = (x + depths * dx) * rx + (y + depths * dy) * ry + zero

        cx, cy = table[:2].index_select(1, corner.clamp(min=0).flatten()).view(2, *corner.shape)
        cx, cy = cx - x, cy - y
        seen_at = (cx * sin - cy * cos) / (cx * cos + cy * sin).clamp(min=NEAREST)
        split = ((rays[1:] - seen_at) / rays.diff()).clamp(0, 1).masked_fill(corner < 0, 0.5)
        return Hits(wall, depths, torch.stack([nx, ny], -1), along, split)


def try_all(
    corners: Tensor, following: Tensor, origins: Tensor, ahead: Tensor, rays: Tensor
) -> tuple[Tensor, Tensor]:
    """As `sweep`, by trying every wall on every ray: more work, but fit for a GPU or a graph."""
    x, y = corners[:, None] - origins.T[..., None]
    cos, sin = ahead.T[..., None]
    depth, right = x * cos + y * sin, x * sin - y * cos
    end_depth, end_right = depth[:, following], right[:, following]
    facing = (right * end_depth - end_right * depth)[:, None]
    # How far to the right of each ray a wall begins and ends: (B, R+1, walls).
    begins = right[:, None] - rays[:, None] * depth[:, None]
    ends = end_right[:, None] - rays[:, None] * end_depth[:, None]
    crossed = (begins > 0) & (ends <= 0) & (facing > 0)
    nearness, walls = torch.where(crossed, (begins - ends) / facing, 0).max(2)
    walls = torch.where(nearness > 0, walls, -1)

    first, second = walls[:, :-1], walls[:, 1:]
    distances = []
    after = torch.where(second < 0, -1, following[second.clamp(min=0)])
    for corner in (first, after):
        away, aside = (values.gather(1, corner.clamp(min=0)) for values in (depth, right))
        shows = (
            (corner >= 0) & (away > 0) & (rays[:-1] * away <= aside) & (aside <= rays[1:] * away)
        )
        distances.append(torch.where(shows & (first != second), away, torch.inf))
    splits = torch.where(distances[0] < torch.inf, first, -1)
    return walls, torch.where(distances[1] < distances[0], after, splits)


@numba.njit(cache=True, nogil=True)
def sweep(
    corners: NDArray[np.float32],
    following: NDArray[np.int64],
    origins: NDArray[np.float32],
    ahead: NDArray[np.float32],
    rays: NDArray[np.float32],
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each ray's nearest wall (B, R+1), and the corner that shows in each gap (B, R), or -1."""
    walls = np.full((len(origins), len(rays)), -1)
    splits = np.full((len(origins), len(rays) - 1), -1)
    depth, right = np.empty(len(following)), np.empty(len(following))
    nearest = np.empty(len(rays))
    for b in range(len(origins)):
        for i in range(len(following)):
            x, y = corners[0, i] - origins[b, 0], corners[1, i] - origins[b, 1]
            depth[i] = x * ahead[b, 0] + y * ahead[b, 1]
            right[i] = x * ahead[b, 1] - y * ahead[b, 0]
        nearest[:] = np.inf
        for i, j in enumerate(following):
            facing = right[i] * depth[j] - right[j] * depth[i]
            if facing <= 0 or max(depth[i], depth[j]) <= 0:
                continue
            # Seen from open space a wall runs from right to left.
            first = np.searchsorted(rays, right[j] / depth[j]) if depth[j] > 0 else 0
            stop = np.searchsorted(rays, right[i] / depth[i]) if depth[i] > 0 else len(rays)
            for r in range(first, stop):
                closing = (right[i] - right[j]) - rays[r] * (depth[i] - depth[j])
                if closing > 0 and facing < nearest[r] * closing:
                    nearest[r], walls[b, r] = facing / closing, i
        for r in range(len(rays) - 1):
            if walls[b, r] == walls[b, r + 1]:
                continue
            best = np.inf
            after = following[walls[b, r + 1]] if walls[b, r + 1] >= 0 else -1
            for i in (walls[b, r], after):
                if i >= 0 and 0 < depth[i] < best and rays[r] <= right[i] / depth[i] <= rays[r + 1]:
                    best, splits[b, r] = depth[i], i
    return walls, splits
