"""Straight walls, fitted between the points that were reached and those that were blocked.

A rollout is lost at its first misjudged collision, and the chance of that falls with the number
of contacts per free parameter. So walls share a direction, or a whole line, wherever the contacts
do not speak against it. Nothing assumes that they do.
"""

from typing import NamedTuple

import numpy as np
import shapely
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import spsolve
from scipy.special import expit

from worldclone.data.episode import Floats
from worldclone.survey.geometry.polygons import Rings, cross
from worldclone.survey.geometry.se2 import Indices, Mask, wrap

# Lengths are in steps.
BAND = 1.0
"""Points farther from a wall say nothing about it."""
SOFTNESS = np.geomspace(0.12, 0.002, 10)
"""The walls are sharpened through these widths, for as long as that explains the points better."""
MISLABELLED = 1e-3
SHARING_NATS = 5.0
"""What a parameter of its own must gain a wall."""


class Lines(NamedTuple):
    """Open space is where the point's component along `angle` exceeds `offset`."""

    angle: Floats
    offset: Floats

    def normals(self) -> Floats:
        return np.column_stack([np.cos(self.angle), np.sin(self.angle)])


class LineFit:
    """The edges of rings, and the labelled points near each."""

    def __init__(self, rings: Rings, points: Floats, free: Mask) -> None:
        self.rings = rings
        first, last = np.concatenate(rings), np.concatenate([np.roll(r, -1, 0) for r in rings])
        self.middles, self.lengths = (first + last) / 2, np.linalg.norm(last - first, axis=1)
        self.angles = np.arctan2(*(last - first).T[::-1]) + np.pi / 2
        tree = shapely.STRtree(shapely.linestrings(np.stack([first, last], 1)))
        near, edge = tree.query_nearest(shapely.points(points), BAND, all_matches=False)
        along = ((points[near] - self.middles[edge]) * (last - first)[edge]).sum(1)
        # Corners may be rounded, so the ends of a wall are left out.
        length = self.lengths[edge]
        inner = np.abs(along) / length < length / 2 - np.minimum(0.6, length / 5)
        self.edge, self.points = edge[inner], points[near[inner]]
        self.side = np.where(free[near[inner]], 1.0, -1.0)

    def fit(self) -> tuple[Rings, float]:
        """The rings on their fitted lines, and how soft the walls seem, which is the pose noise."""
        own = np.arange(len(self.angles))
        lines = self._through_middles(self.angles, 0.0)
        best = np.inf
        for trial in SOFTNESS:
            sharper = self._solve(lines, own, own, trial)
            if (cost := self._costs(sharper, trial).sum()) > best:
                break
            lines, best, softness = sharper, cost, float(trial)
        allowed = self._costs(lines, softness) + SHARING_NATS

        common = np.angle((self.lengths**3 * np.exp(4j * lines.angle)).sum()) / 4
        squared = lines.angle - wrap(4 * (lines.angle - common)) / 4
        square = np.abs(squared - lines.angle) * self.lengths < 0.5
        joined = square.copy()
        shift = (self.middles * lines.normals()).sum(1) - lines.offset
        for _ in range(6):
            shared = self._through_middles(np.where(square, squared, lines.angle), shift)
            directions, offsets = np.where(square, -1, own), _collinear(shared, joined)
            shared.offset[:] = _group_mean(shared.offset, offsets, self.lengths**2)
            for trial in [s for s in SOFTNESS if softness <= s < 0.05] or [softness]:
                shared = self._solve(shared, directions, offsets, trial)
            worse = (self._costs(shared, softness) > allowed) & square
            if not worse.any():
                break
            square &= ~(worse & ~joined)
            joined &= ~worse
        return self._corners(shared), softness

    def _through_middles(self, angles: Floats, shift: Floats | float) -> Lines:
        normals = Lines(angles, angles).normals()
        return Lines(angles.copy(), (self.middles * normals).sum(1) - shift)

    def _margins(self, lines: Lines, softness: float) -> Floats:
        distances = (self.points * lines.normals()[self.edge]).sum(1) - lines.offset[self.edge]
        return self.side * distances / softness

    def _costs(self, lines: Lines, softness: float) -> Floats:
        """(edges,) the negative log likelihood of each wall's points."""
        chances = MISLABELLED + (1 - MISLABELLED) * expit(self._margins(lines, softness))
        return np.bincount(self.edge, -np.log(chances), len(self.angles)).astype(float)

    def _solve(self, lines: Lines, directions: Indices, offsets: Indices, softness: float) -> Lines:
        """Robust logistic regression. Edges with equal labels share that parameter's change."""
        _, direction = np.unique(directions, return_inverse=True)
        offset = np.unique(offsets, return_inverse=True)[1] + direction.max() + 1
        for _ in range(6):
            margins = self._margins(lines, softness)
            close = np.flatnonzero(np.abs(margins) < 15)
            right, edge = expit(margins[close]), self.edge[close]
            inlier = right / (right + MISLABELLED)
            normals = lines.normals()
            # Each wall is also held at both ends, which bounds a step where points are few.
            reach = np.outer([-0.5, 0.5], self.lengths + 1) + cross(normals, self.middles)
            levers = np.append(cross(normals[edge], self.points[close]), reach)
            edges = np.append(edge, np.tile(np.arange(len(normals)), 2))
            rows = np.tile(np.arange(len(edges)), 2)
            columns = np.append(direction[edges], offset[edges])
            jacobian = csr_array((np.append(levers, -np.ones(len(edges))), (rows, columns)))
            holding = np.full(reach.size, 0.15)
            curvature = diags_array(np.append(inlier * (1 - right) * right**0.5, holding))
            descent = np.append(self.side[close] * inlier * (1 - right), 0 * holding)
            change = softness * spsolve(
                (jacobian.T @ curvature @ jacobian).tocsc(), descent @ jacobian
            )
            lines = Lines(lines.angle + change[direction], lines.offset + change[offset])
        return lines

    def _corners(self, lines: Lines) -> Rings:
        """Where neighbouring lines meet, or a short jog where they meet too far from the corner."""
        normals, rings, first = lines.normals(), [], 0
        for ring in self.rings:
            corners = []
            for k, corner in enumerate(ring):
                both = [first + (k - 1) % len(ring), first + k]
                gaps = lines.offset[both] - normals[both] @ corner
                move = np.linalg.lstsq(normals[both], gaps, rcond=1e-9)[0]
                meets = np.linalg.norm(move) < min(BAND, self.lengths[both].min() / 2)
                corners += [corner + move] if meets else [*(corner + gaps[:, None] * normals[both])]
            rings.append(np.array(corners))
            first += len(ring)
        return rings


def _collinear(lines: Lines, candidates: Mask) -> Indices:
    """Equal labels for the candidates that face one way and lie within a hair of each other."""
    facing = np.round((lines.angle - lines.angle[np.argmax(candidates)]) / (np.pi / 2)) % 4
    keys = np.where(candidates, facing * 1e6 + lines.offset, -1e6 * (1 + np.arange(len(facing))))
    order = np.argsort(keys)
    return np.cumsum(np.diff(keys[order], prepend=-np.inf) > 0.04, dtype=np.int64)[
        np.argsort(order)
    ]


def _group_mean(values: Floats, groups: Indices, weights: Floats) -> Floats:
    return np.bincount(groups, values * weights)[groups] / np.bincount(groups, weights)[groups]
