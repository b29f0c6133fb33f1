"""Incremental registration of rigid segments, the least ambiguous first.

Matches only propose where a segment lies. A proposal is judged by all of the segment's frames, so
that a view which contradicts the map counts against it. That is what tells look-alike places apart.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from worldclone.data.episode import Floats
from worldclone.survey.config import SurveyConfig
from worldclone.survey.errors import NoSurvey
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.ransac import propose
from worldclone.survey.geometry.se2 import SE2, Indices, Mask
from worldclone.survey.initialization.breaks import find_break
from worldclone.survey.initialization.view_map import ViewMap, Views
from worldclone.survey.motion.calibration import Calibration
from worldclone.survey.motion.rigid import motion_jacobian, parameter_basis
from worldclone.survey.optim.pose_graph import solve_pose_graph

HEADING_BINS = 24
FOLDS = 4
VOTING_FRAMES = 128
"""Of a segment."""
WEAK_PROPOSAL = 0.15
"""A share of the best supported one's matches."""
FEWEST_VOTES, FEWEST_VOTES_SHARE = 4.0, 0.25
"""Or that share of a short segment's. A walk of another map finds a few by chance, at the edge."""
LAXER = 2
"""A multiple of the allowance, once the map stands."""
CLEAR_LEAD = 0.25
"""Over the next best place, as a share of the evidence."""
POSE_GRAPH_MATCHES = 60_000
ENOUGH_REGISTERED = 0.6
"""A share of the segments. The rest may be of another map, which a laxer standard lets in."""
LAX = (4, 2)
"""The allowance and the least agreement of a second registration, as multiples of the first's."""


class Registration(NamedTuple):
    starts: SE2
    """(L,)."""
    registered: Mask
    """(L,)."""
    motions: SE2
    """(A,)."""
    agreement: float
    """The evidence per frame that each segment finds in the map of the others, at most 1."""


def _cells(poses: SE2, side: float) -> Indices:
    x, y = (np.floor(v / side).astype(int) for v in (poses.position.real, poses.position.imag))
    turn = np.floor(poses.heading * (HEADING_BINS / (2 * np.pi))).astype(int) % HEADING_BINS
    return ((x << 20) + y) * HEADING_BINS + turn


def _voters(odometry: Odometry, local: SE2, side: float) -> tuple[Indices, Floats]:
    """The frames that vote, and every frame's weight (N,). A segment that lingers sees the same
    view again and again, and must not vote each time."""
    fresh = np.flatnonzero(odometry.fresh)
    segments = odometry.segment[fresh]
    _, first = np.unique((segments << 44) + _cells(local.take(fresh), side), return_index=True)
    voting = fresh[np.sort(first)]
    strides = -(-np.bincount(odometry.segment[voting]) // VOTING_FRAMES)[odometry.segment[voting]]
    chosen, weights = np.arange(len(voting)) % strides == 0, np.zeros(len(odometry))
    weights[voting[chosen]] = strides[chosen]
    return voting[chosen], weights


class Registrar:
    tried = 96
    """The fewest segments that a round of growth chooses from."""

    def __init__(
        self,
        odometry: Odometry,
        calibration: Calibration,
        features: Floats,
        matches: Indices,
        config: SurveyConfig,
    ) -> None:
        self.odometry, self.calibration = odometry, calibration
        self.config, self.heading_sigma = config.registration, config.matches.heading_sigma_radians
        self._set_motions(calibration.motions)
        self.views = Views.of(features, odometry.fresh, matches)
        self.tolerance = self.config.cell_sigmas * calibration.noise
        voting, self.weights = _voters(odometry, self.local, self.tolerance)
        self.matches = matches[:: 1 + len(matches) // POSE_GRAPH_MATCHES]
        both_ways = np.concatenate([matches, matches[:, ::-1]])
        self.own, self.other = both_ways[np.argsort(both_ways[:, 0], kind="stable")].T
        edges = np.append(odometry.starts, len(odometry))
        self.match_edges = np.searchsorted(self.own, edges)
        self.frames = np.split(voting, np.searchsorted(voting, edges[1:-1]))
        segments = len(odometry.starts)
        pairs = odometry.segment[self.own], odometry.segment[self.other]
        self.links = csr_array((np.ones(len(self.own)), pairs), shape=(segments, segments))

    def best(self) -> Registration:
        """Of maps grown from several segments."""
        found: list[Registration] = []
        linked, attempts = np.argsort(-self.links.sum(1), kind="stable"), self.config.attempts
        for first in linked[:: max(1, len(linked) // (2 * attempts))][:attempts]:
            found.append(self.register(first))
            found.sort(key=lambda each: -each.agreement)
            if self._settled(found):
                break
        return found[0]

    def register(self, first: int) -> Registration:
        """Grow a map from one segment.

        A segment placed before its true surroundings are on the map may land in an alias and
        start a phantom wing. Such wings are thinly walked, so the map is cut back to its best
        supported half and grown again, until that changes little.
        """
        segments = len(self.frames)
        starts = SE2(np.zeros(segments, complex), np.zeros(segments))
        registered = np.arange(segments) == first
        lengths = np.bincount(self.odometry.segment, self.weights)
        self._set_motions(self.calibration.motions)
        best = Registration(starts, registered, self.motions, 0.0)
        for _ in range(self.config.regrowths):
            self._grow(starts, registered)
            self._optimize(starts, registered)
            evidence, clarity = self._reregister(starts, registered)
            agreement = float(evidence.clip(min=0).sum() / lengths.sum())
            gain = agreement - best.agreement
            if gain > 0:
                best = Registration(
                    starts.take(np.arange(segments)), registered.copy(), self.motions, agreement
                )
            if gain < 0.002 or not registered.any():
                break
            support = (evidence + clarity) / lengths
            registered &= support >= np.median(support[registered])
        return self.resume(best, ~best.registered)

    def breaks(self, found: Registration, surprises: Floats) -> tuple[Mask, Mask]:
        """(N,) the frames at which to cut segments, and those that lie on an unknown side."""
        odometry, segments = self.odometry, np.arange(len(found.registered))
        self._set_motions(found.motions)
        cuts, unsure = np.zeros((2, len(odometry)), bool)
        fresh = np.flatnonzero(odometry.fresh)
        frames_of = np.split(fresh, np.searchsorted(fresh, odometry.starts[1:]))
        cells = (odometry.segment << 44) + _cells(self.local, self.tolerance)
        cells = np.unique(cells, return_inverse=True)[1]
        visits = np.bincount(cells, odometry.fresh)[cells]
        for fold in range(FOLDS):
            view_map = self._view_map(found.starts, found.registered & (segments % FOLDS != fold))
            for segment in segments[fold::FOLDS]:
                frames, (places, _) = frames_of[segment], self._propose(segment, view_map)
                # Any fair likeness will do, or an end would be cut off to join a look-alike.
                votes = self._votes(view_map, places, frames, np.inf)
                span = find_break(
                    votes, 1 / visits[frames], surprises[frames], self.config.cut_votes
                )
                if span:
                    first, last = frames[[*span]]
                    cuts[[first, last]], unsure[first:last] = True, True
        return cuts, unsure

    def resume(self, found: Registration, wanted: Mask) -> Registration:
        """Add the `wanted` segments (L,) to a map, where they fit."""
        self._set_motions(found.motions)
        self._complete(found.starts, found.registered, wanted)
        self._optimize(found.starts, found.registered)
        return found._replace(motions=self.motions)

    def _complete(self, starts: SE2, registered: Mask, wanted: Mask) -> None:
        """Add the segments that have one clear place by a laxer standard. Where a view recurs all
        over the map, its best match is too good for any one place to equal."""
        rest, allowance = np.flatnonzero(wanted), LAXER * self.config.allowance
        placed, evidence, clarity = self._place(rest, starts, registered, allowance)
        _assign(starts, rest, placed)
        registered[rest] = (evidence > 0) & (clarity > CLEAR_LEAD * evidence)

    def _set_motions(self, motions: SE2) -> None:
        self.motions, self.local = motions, self.odometry.dead_reckon(motions)

    def _grow(self, starts: SE2, registered: Mask) -> None:
        while not registered.all():
            wanted = max(1, round(self.config.growth_share * registered.sum()))
            promise = np.where(registered, 0, self.links @ registered)
            tried = np.argsort(-promise, kind="stable")[: max(self.tried, 4 * wanted)]
            tried = tried[promise[tried] > 0]
            found, _, clarity = self._place(tried, starts, registered, self.config.allowance)
            chosen = np.argsort(-clarity, kind="stable")[:wanted]
            chosen = chosen[clarity[chosen] > 0.5 * clarity.max(initial=0)]
            if len(chosen) <= wanted // 8:
                return
            _assign(starts, tried[chosen], found.take(chosen))
            registered[tried[chosen]] = True

    def _optimize(self, starts: SE2, registered: Mask) -> None:
        """Move all segments together, so that the frames which match and lie close come closest.

        The motions are corrected too. Loops alone pull a turn towards the nearest divisor of a
        full circle, since only headings that nearly agree make a match.
        """
        matches = self.matches[registered[self.odometry.segment[self.matches]].all(1)]
        segments = self.odometry.segment[matches]
        noise = np.array([self.calibration.noise] * 2 + [self.heading_sigma / 2])
        for _ in range(3):
            one, other = (
                starts.take(segments[:, k]).compose(self.local.take(matches[:, k])) for k in (0, 1)
            )
            gaps = one.delta_to(other)
            misses = np.square(gaps / noise).sum(1)
            if not (near := misses < 30).any():
                return
            weights = 1 / (1 + misses[near, None] / 10) ** 2 / noise**2
            information, rhs = weights[..., None] * np.eye(3), weights * gaps[near]
            table, directions = parameter_basis(self.odometry, self.motions, tie=False)
            jacobian = motion_jacobian(self.odometry, starts, table, directions)
            between = jacobian[matches[near, 0]] - jacobian[matches[near, 1]]
            change, amounts = solve_pose_graph(
                segments[near], one.position[near], information, rhs, len(registered), between
            )
            _assign(starts, np.arange(len(registered)), change.compose(starts))
            self._set_motions(SE2.from_array(table + np.tensordot(amounts, directions, 1)))

    def _reregister(self, starts: SE2, registered: Mask) -> tuple[Floats, Floats]:
        """Place every segment again on the map of the others. Returns evidence and clarity."""
        segments = np.arange(len(registered))
        evidence, clarity = np.zeros((2, len(segments)))
        for fold in [*range(FOLDS)] * 2:
            tried, others = segments[fold::FOLDS], registered & (segments % FOLDS != fold)
            if others.any():
                found, evidence[tried], clarity[tried] = self._place(
                    tried, starts, others, self.config.allowance
                )
                _assign(starts, tried, found)
                registered[tried] = evidence[tried] > 0
        return evidence, clarity

    def _place(
        self, segments: Indices, starts: SE2, registered: Mask, allowance: float
    ) -> tuple[SE2, Floats, Floats]:
        """Each segment's best start on the map of the placed segments, its evidence, and its
        lead."""
        view_map = self._view_map(starts, registered)
        best = SE2(np.zeros(len(segments), complex), np.zeros(len(segments)))
        evidence = np.zeros((2, len(segments)))
        for k, segment in enumerate(segments):
            if found := self._place_one(segment, view_map, allowance):
                _assign(best, np.array([k]), found[0])
                evidence[: len(found[1]), k] = found[1]
        lengths = np.bincount(self.odometry.segment, self.weights)[segments]
        evidence *= evidence[0] > np.minimum(FEWEST_VOTES, FEWEST_VOTES_SHARE * lengths)
        return best, evidence[0], evidence[0] - evidence[1].clip(min=0)

    def _place_one(
        self, segment: int, view_map: ViewMap, allowance: float
    ) -> tuple[SE2, Floats] | None:
        """The best start (1,), and the evidence for it and for any next best."""
        places, support = self._propose(segment, view_map)
        if not len(support):
            return None
        frames, strong = self.frames[segment], support >= WEAK_PROPOSAL * support[0]
        scores = (
            self._votes(view_map, places.take(strong), frames, allowance) @ self.weights[frames]
        )
        order = np.argsort(-scores, kind="stable")[:2]
        return places.take(order[:1]), scores[order]

    def _settled(self, found: list[Registration]) -> bool:
        """Whether one rigid motion carries nearly every segment of the best map onto the next."""
        if len(found) < 2:
            return False
        one, other = found[:2]
        both = one.registered & other.registered
        first, second = (each.starts.take(both) for each in (one, other))
        return bool(propose(*first, *second, self.tolerance)[2].max(initial=0) > 0.9 * len(both))

    def _unplaced(self, frames: Indices) -> SE2:
        return self.local.take(frames)

    def _view_map(self, starts: SE2, registered: Mask) -> ViewMap:
        segment, sigmas = self.odometry.segment, (self.calibration.noise, self.heading_sigma / 2)
        frames = np.flatnonzero(registered[segment] & self.odometry.fresh)
        poses = starts.take(segment[frames]).compose(self.local.take(frames))
        return ViewMap(self.views, frames, poses, *sigmas)

    def _propose(self, segment: int, view_map: ViewMap) -> tuple[SE2, Indices]:
        """Starts (K,), and the matches that support each, the most first."""
        span = slice(*self.match_edges[segment : segment + 2])
        rows = view_map.rows[self.other[span]]
        own, other = (
            self.local.take(self.own[span][rows >= 0]),
            view_map.poses.take(rows[rows >= 0]),
        )
        position, heading, support = propose(*own, *other, self.tolerance)
        return SE2(position, heading), support

    def _votes(self, view_map: ViewMap, starts: SE2, frames: Indices, allowance: float) -> Floats:
        """(K, n), of some frames of one segment."""
        poses = starts.take((slice(None), None)).compose(self._unplaced(frames))
        every = np.tile(frames, len(starts.heading))
        flat = SE2(poses.position.ravel(), poses.heading.ravel())
        return view_map.votes(flat, every, allowance).reshape(-1, len(frames))


def _assign(target: SE2, index: Indices, values: SE2) -> None:
    target.position[index], target.heading[index] = values


def first_map(
    make: Callable[[SurveyConfig], Registrar], config: SurveyConfig
) -> tuple[SurveyConfig, Registrar, Registration]:
    """By the strict allowance, which tells look-alike places apart. Where every view recurs all
    over the map, no place can meet it, and a laxer one is tried. Raises `NoSurvey`."""
    strict, found = config.registration, []
    for allowance, least in ((1, 1), LAX):
        own = strict.model_copy(update={"allowance": allowance * strict.allowance})
        registrar = make(config := config.model_copy(update={"registration": own}))
        if (best := registrar.best()).agreement >= least * strict.least_agreement:
            found.append((config, registrar, best))
            if best.registered.mean() >= ENOUGH_REGISTERED:
                break
    if not found:
        raise NoSurvey("the episodes contradict each other")
    return max(found, key=lambda each: each[2].registered.mean())
