"""Landmark factors, each between one frame's pose and one wall."""

from typing import NamedTuple

import numpy as np

from worldclone.data.episode import Floats
from worldclone.models.scene.wall_renderer import WallPreview
from worldclone.survey.geometry.obstacles import PolygonObstacles
from worldclone.survey.geometry.se2 import Complex, Indices
from worldclone.survey.motion.contact_factors import ContactFactors
from worldclone.survey.optim.factors import UnaryFactors

STRETCHES = 4
"""Of each wall. Neighbouring strips that show one stretch make one factor."""


class WallFactors(NamedTuple):
    """n factors, each of one frame against one wall. The wall's two corners carry the factor with
    them, each by its share."""

    frames: Indices
    corners: Indices
    """(n, 2)."""
    shares: Floats
    """(n,) of the second corner."""
    information: Floats
    rhs: Floats

    @property
    def factors(self) -> UnaryFactors:
        return UnaryFactors(self.information, self.rhs)

    @staticmethod
    def join(parts: list["WallFactors"]) -> "WallFactors":
        return WallFactors(*map(np.concatenate, zip(*parts, strict=True)))


def contact_factors(
    contacts: ContactFactors, places: Complex, walls: PolygonObstacles, sigma: float
) -> WallFactors:
    """Of the steps that ended at `places` (N,) and touched a wall."""
    found, factors = contacts.touching(sigma)
    edges, shares = walls.nearest_edges(places)
    ends = np.column_stack([edges[found], walls.following[edges[found]]])
    return WallFactors(found.nonzero()[0], ends, shares[found], *factors)


def photometric_factors(
    preview: WallPreview,
    outline: PolygonObstacles,
    frames: Indices,
    poses: Floats,
    factors: UnaryFactors,
) -> WallFactors:
    """The factors (n, strips) of n `frames`, sorted by the wall that each strip shows."""
    scan, strips, (corners, following) = preview.scan(poses), factors.rhs.shape[1], outline
    assert scan.walls is not None
    middles = ((np.arange(strips) + 0.5) * preview.size[1] / strips).astype(int)
    columns = preview.view.optics.columns.cpu().numpy()[middles]
    walls, points = scan.walls[:, columns], scan.points[:, columns]
    edges = (corners[following] - corners)[walls]
    shares = (((points - corners[walls]) * edges.conj()).real / (abs(edges) ** 2 + 1e-9)).clip(0, 1)

    stretches = walls * (STRETCHES + 1) + (shares * STRETCHES).astype(int)
    firsts = np.flatnonzero(np.diff(stretches, prepend=-1))
    weights = factors.information[..., 0, 0] + factors.information[..., 1, 1] + 1e-9
    weighted, weights, information, rhs = (
        np.add.reduceat(x.reshape(-1, *x.shape[2:]), firsts)
        for x in (shares * weights, weights, *factors)
    )
    walls = walls.flatten()[firsts]
    ends = np.column_stack([walls, following[walls]])
    return WallFactors(frames[firsts // strips], ends, weighted / weights, information, rhs)
