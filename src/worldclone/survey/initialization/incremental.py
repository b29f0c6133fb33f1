"""Laying the legs on one map, the clearest first.

Matches only propose where a leg lies. A proposal is judged by all of the leg's frames, so that a
view which contradicts the map counts against it. That is what tells look-alike places apart.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from worldclone.data.episode import Floats
from worldclone.survey.geometry.odometry import Indices, Mask, Poses, Walks
from worldclone.survey.geometry.ransac import propose
from worldclone.survey.motion.calibration import HEADING_NOISE, Calibration
from worldclone.survey.motion.rigid import effects, freedom
from worldclone.survey.optim.pose_graph import relax

HEADING_BINS = 24
VOTES = np.array([-4.0, -3.5, -2.5, -1.3, -0.3, 0.4, 0.8, 1.0])
"""What a view says of a pose, if the map's view there is among the nearest 1/1, 1/2, 1/4, ... of
all views. A blank wall resembles much, so matching one proves little."""
GROWTH = 0.2
"""The map grows by this share in each round."""
FOLDS = 4
REGROWTHS = 5
TRIED = 96
STRAIGHTENING_MATCHES = 60_000
TOLERANCE = 5
"""The side of a cell, and the distance within which a match supports a proposal, as multiples
of the usual distance between matched frames."""


class Layout(NamedTuple):
    starts: Poses
    """(L,)."""
    placed: Mask
    """(L,)."""
    motions: Poses
    """(A,)."""
    agreement: float
    """The evidence per frame that each leg finds in the map of the others, at most 1."""


class ViewMap:
    """The mean features seen in each cell of position and heading."""

    def __init__(self, poses: Poses, features: Floats, cell: float) -> None:
        self.cell = cell
        self.keys, cells, counts = np.unique(
            _cells(poses, cell), return_inverse=True, return_counts=True
        )
        shares = (1 / counts[cells]).astype(np.float32)
        self.means = csr_array((shares, (cells, np.arange(len(cells))))) @ features

    def evidence(self, poses: Poses, features: Floats, radii: Floats, weights: Floats) -> Floats:
        """(K, n) poses for n frames → (K,). A cell that nobody has seen says nothing."""
        keys = _cells(poses, self.cell)
        cells = np.searchsorted(self.keys[:-1], keys)
        proposal, frame = np.nonzero(self.keys[cells] == keys)
        gaps = self.means[cells[proposal, frame]] - features[frame]
        votes = VOTES[(np.einsum("nd,nd->n", gaps, gaps)[:, None] < radii[frame]).sum(1)]
        return np.bincount(proposal, votes * weights[frame], len(keys)).astype(float)


def _cells(poses: Poses, side: float) -> Indices:
    x, y = (np.floor(v / side).astype(int) for v in (poses.position.real, poses.position.imag))
    turn = np.floor(poses.heading * (HEADING_BINS / (2 * np.pi))).astype(int) % HEADING_BINS
    return ((x << 20) + y) * HEADING_BINS + turn


def _weights(walks: Walks, local: Poses, side: float) -> Floats:
    """(N,): a leg that lingers sees the same view again and again, and must not vote each time."""
    _, cell = np.unique((walks.leg << 44) + _cells(local, side), return_inverse=True)
    return walks.fresh / np.bincount(cell, walks.fresh).clip(min=1)[cell]


class Placer:
    def __init__(
        self, walks: Walks, calibration: Calibration, features: Floats, matches: Indices
    ) -> None:
        self.walks, self.calibration, self.features = walks, calibration, features
        self._set_motions(calibration.motions)
        self.radii = _radii(features, features[walks.fresh])
        self.tolerance = TOLERANCE * calibration.noise
        self.weights = _weights(walks, self.local, self.tolerance)
        self.matches = matches[:: 1 + len(matches) // STRAIGHTENING_MATCHES]
        both_ways = np.concatenate([matches, matches[:, ::-1]])
        self.own, self.other = both_ways[np.argsort(both_ways[:, 0], kind="stable")].T
        edges = np.append(walks.starts, len(walks))
        self.match_edges = np.searchsorted(self.own, edges)
        self.frames = np.split(
            fresh := np.flatnonzero(walks.fresh), np.searchsorted(fresh, edges[1:-1])
        )
        legs = len(walks.starts)
        pairs = walks.leg[self.own], walks.leg[self.other]
        self.links = csr_array((np.ones(len(self.own)), pairs), shape=(legs, legs))

    def lay_out(self, first: int) -> Layout:
        """Grow a map from one leg.

        A leg placed before its true surroundings are on the map may land in a look-alike and
        start a phantom wing. Such wings are thinly walked, so the map is cut back to its best
        supported half and grown again, until that changes little.
        """
        legs = len(self.frames)
        starts = Poses(np.zeros(legs, complex), np.zeros(legs))
        placed = np.arange(legs) == first
        lengths = np.bincount(self.walks.leg, self.weights)
        self._set_motions(self.calibration.motions)
        best = Layout(starts, placed, self.motions, 0.0)
        for _ in range(REGROWTHS):
            self._grow(starts, placed)
            self._straighten(starts, placed)
            evidence, clarity = self._settle(starts, placed)
            agreement = float(evidence.clip(min=0).sum() / lengths.sum())
            gain = agreement - best.agreement
            if gain > 0:
                best = Layout(starts.at(np.arange(legs)), placed.copy(), self.motions, agreement)
            if gain < 0.002 or not placed.any():
                break
            support = (evidence + clarity) / lengths
            placed &= support >= np.median(support[placed])
        self._set_motions(best.motions)
        self._straighten(best.starts, best.placed)
        return best._replace(motions=self.motions)

    def _set_motions(self, motions: Poses) -> None:
        self.motions, self.local = motions, self.walks.reckon(motions)

    def _grow(self, starts: Poses, placed: Mask) -> None:
        while not placed.all():
            wanted = max(1, round(GROWTH * placed.sum()))
            promise = np.where(placed, 0, self.links @ placed)
            tried = np.argsort(-promise, kind="stable")[: max(TRIED, 4 * wanted)]
            tried = tried[promise[tried] > 0]
            found, _, clarity = self._place(tried, starts, placed)
            chosen = np.argsort(-clarity, kind="stable")[:wanted]
            chosen = chosen[clarity[chosen] > 0.5 * clarity.max(initial=0)]
            if len(chosen) <= wanted // 8:
                return
            _assign(starts, tried[chosen], found.at(chosen))
            placed[tried[chosen]] = True

    def _straighten(self, starts: Poses, placed: Mask) -> None:
        """Move all legs together, so that the frames which match and lie close come closest.

        The motions are corrected too. Loops alone pull a turn towards the nearest divisor of a
        full circle, since only headings that nearly agree make a match.
        """
        matches = self.matches[placed[self.walks.leg[self.matches]].all(1)]
        legs = self.walks.leg[matches]
        noise = np.array([self.calibration.noise] * 2 + [HEADING_NOISE / 2])
        for _ in range(3):
            one, other = (starts.at(legs[:, k]).then(self.local.at(matches[:, k])) for k in (0, 1))
            gaps = one.gap_to(other)
            misses = np.square(gaps / noise).sum(1)
            if not (near := misses < 30).any():
                return
            weights = 1 / (1 + misses[near, None] / 10) ** 2 / noise**2
            information, pulls = weights[..., None] * np.eye(3), weights * gaps[near]
            table, directions = freedom(self.walks, self.motions, tie=False)
            slopes = effects(self.walks, starts, table, directions)
            between = slopes[matches[near, 0]] - slopes[matches[near, 1]]
            change, amounts = relax(
                legs[near], one.position[near], information, pulls, len(placed), between
            )
            _assign(starts, np.arange(len(placed)), change.then(starts))
            self._set_motions(Poses.of(table + np.tensordot(amounts, directions, 1)))

    def _settle(self, starts: Poses, placed: Mask) -> tuple[Floats, Floats]:
        """Place every leg again on the map of the others. Returns evidence and clarity."""
        legs = np.arange(len(placed))
        evidence, clarity = np.zeros((2, len(legs)))
        for fold in [*range(FOLDS)] * 2:
            tried, others = legs[fold::FOLDS], placed & (legs % FOLDS != fold)
            if others.any():
                found, evidence[tried], clarity[tried] = self._place(tried, starts, others)
                _assign(starts, tried, found)
                placed[tried] = evidence[tried] > 0
        return evidence, clarity

    def _place(self, legs: Indices, starts: Poses, placed: Mask) -> tuple[Poses, Floats, Floats]:
        """Each leg's best start on the map of the placed legs, its evidence, and its lead."""
        on_map = placed[self.walks.leg]
        frames = np.flatnonzero(on_map & self.walks.fresh)
        world = Poses(np.zeros(len(on_map), complex), np.zeros(len(on_map)))
        _assign(world, frames, starts.at(self.walks.leg[frames]).then(self.local.at(frames)))
        views = ViewMap(world.at(frames), self.features[frames], self.tolerance)
        best = Poses(np.zeros(len(legs), complex), np.zeros(len(legs)))
        evidence = np.zeros((2, len(legs)))
        for k, leg in enumerate(legs):
            span = slice(*self.match_edges[leg : leg + 2])
            usable = on_map[self.other[span]]
            own, other = self.local.at(self.own[span][usable]), world.at(self.other[span][usable])
            position, heading, _ = propose(*own, *other, self.tolerance)
            if len(position):
                frames = self.frames[leg]
                poses = Poses(position[:, None], heading[:, None]).then(self.local.at(frames))
                scores = views.evidence(
                    poses, self.features[frames], self.radii[frames], self.weights[frames]
                )
                order = np.argsort(-scores, kind="stable")[:2]
                evidence[: len(order), k] = scores[order]
                best.position[k], best.heading[k] = position[order[0]], heading[order[0]]
        return best, evidence[0], evidence[0] - evidence[1].clip(min=0)


def _radii(features: Floats, among: Floats) -> Floats:
    """(N, 7): the squared distances within which 1/2, 1/4, ... of all views lie."""
    count = 2 ** (len(VOTES) + 1)
    others = among[np.linspace(0, len(among) - 1, count).astype(int)]
    ranks = (count >> np.arange(1, len(VOTES))) - 1
    parts = np.array_split(features, 1 + len(features) // 2048)
    radii = [np.sort((others**2).sum(1) - 2 * part @ others.T)[:, ranks] for part in parts]
    return np.concatenate(radii) + (features**2).sum(1, keepdims=True)


def _assign(target: Poses, index: Indices, values: Poses) -> None:
    target.position[index], target.heading[index] = values
