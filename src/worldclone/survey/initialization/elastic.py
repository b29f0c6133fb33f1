"""Incremental registration of segments that drift, and so are rigid only over short windows.

Each window proposes places for its segment, and every window votes on each. A segment then takes
the sequence of places that has most votes, less what it costs to jump from one to the next.
"""

import numpy as np

from worldclone.data.episode import Floats
from worldclone.survey.config import SurveyConfig
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.ransac import propose
from worldclone.survey.geometry.se2 import SE2, Indices, Mask, wrap
from worldclone.survey.initialization.incremental import WEAK_PROPOSAL, Registrar, Registration
from worldclone.survey.initialization.view_map import ViewMap
from worldclone.survey.motion.calibration import Calibration
from worldclone.survey.optim.frame_graph import Edges, solve_frames
from worldclone.survey.optim.robust import STUDENT_DOF

WINDOW = 16
"""In frames."""
DRIFT = 0.5
"""About the error of a place within a window, in steps."""
WINDOW_PROPOSALS = 3
JUMP_RADIANS = 0.05
"""With a match's noise, a jump that costs a vote even where the steps are sure."""
LOOP_SHARE = 0.1
"""Of a loop closure's information. Those of one place share the errors of its depth."""
LOOP_SIGMAS = (12.0, 5.0)
"""In each round of the pose graph, a loop closure that is this far off counts a quarter."""


class ElasticRegistrar(Registrar):
    """Every start is the identity, and a registration's `motions` are the poses of all frames."""

    tried = 24

    def __init__(
        self,
        odometry: Odometry,
        steps: Edges,
        loops: Edges,
        noise: float,
        features: Floats,
        matches: Indices,
        config: SurveyConfig,
    ) -> None:
        """`steps` (N,) lead into each frame."""
        self.measured = odometry.integrate(SE2.from_array(steps.motions))
        self.steps, self.loops = steps.take(odometry.actions >= 0), loops
        super().__init__(
            odometry, Calibration(self.measured, 1.0, noise), features, matches, config
        )
        variances = np.linalg.inv(steps.information).diagonal(0, 1, 2)
        self.drift = odometry.running_sum(
            np.column_stack([variances[:, :2].sum(1), variances[:, 2]])
        )
        # A match that was not measured is taken for the same pose.
        motions, keys = np.zeros((len(matches), 3)), np.array([len(odometry), 1])
        motions[np.searchsorted(matches @ keys, loops.pairs @ keys)] = loops.motions
        both = np.vstack([SE2.from_array(motions).inverse().to_array(), motions])
        self.from_other = SE2.from_array(both[np.argsort(matches.T.flatten(), kind="stable")])

    def _set_motions(self, motions: SE2) -> None:
        self.motions, self.local = motions, motions.take(np.arange(len(motions.heading)))

    def _settled(self, found: list[Registration]) -> bool:
        return found[0].agreement >= self.config.sure_agreement

    def _optimize(self, starts: SE2, registered: Mask) -> None:
        poses, usable = self.local, registered[self.odometry.segment]
        steps, loops = (x.among(usable) for x in (self.steps, self.loops))
        for index, sigmas in enumerate(LOOP_SIGMAS):
            # At first the steps hold the jumps between windows, which are no fault of theirs.
            firm = (STUDENT_DOF + 3) / (STUDENT_DOF + steps.squares(poses)) if index else None
            own = steps if firm is None else steps.weighted(firm.clip(max=1))
            closures = loops.robust(poses, sigmas, LOOP_SHARE)
            poses = solve_frames(poses, *(each.normal_equations(poses) for each in (own, closures)))
        self._set_motions(poses)

    def _place_one(
        self, segment: int, view_map: ViewMap, allowance: float
    ) -> tuple[SE2, Floats] | None:
        first, stop = np.searchsorted(self.odometry.segment, [segment, segment + 1])
        edges = np.linspace(first, stop, 1 + -(-(stop - first) // WINDOW)).astype(int)
        if (places := self._window_places(edges, view_map)) is None:
            return None
        frames, middles = self.frames[segment], (edges[:-1] + edges[1:]) // 2
        votes = self._votes(view_map, places, frames, allowance) * self.weights[frames]
        windows = np.searchsorted(edges, frames, "right") - 1
        rewards = (votes @ np.eye(len(middles))[windows]).T

        wide = places.compose(self.measured.take(np.s_[middles, None]))
        at_edges = places.compose(self.measured.take(np.s_[edges[1:-1], None]))
        drift = np.diff(self.drift[middles], axis=0)[..., None, None]
        gaps = np.abs(at_edges.position[:, :, None] - at_edges.position[:, None]) ** 2
        turns = wrap(places.heading[:, None] - places.heading) ** 2
        costs = gaps / (self.calibration.noise**2 + 4 * drift[:, 0])
        costs += turns / (JUMP_RADIANS**2 + 4 * drift[:, 1])
        path, evidence = _best_path(rewards, costs)
        chosen = wide.take((np.arange(len(path)), path))
        elsewhere = np.abs(wide.position - chosen.position[:, None]) > self.tolerance
        elsewhere |= np.abs(wrap(wide.heading - chosen.heading[:, None])) > 3 * self.heading_sigma
        _, rival = _best_path(np.where(elsewhere, rewards, -np.inf), costs)

        own = slice(first, stop)
        placed = places.take(path.repeat(np.diff(edges))).compose(self.measured.take(own))
        self.local.position[own], self.local.heading[own] = placed
        return SE2(np.zeros(1, complex), np.zeros(1)), np.array([evidence, max(rival, 0)])

    def _window_places(self, edges: Indices, view_map: ViewMap) -> SE2 | None:
        """Starts (K,) of a segment whose windows have these edges, if many matches support them."""
        span = np.arange(*np.searchsorted(self.own, edges[[0, -1]]))
        span = span[view_map.rows[self.other[span]] >= 0]
        if not len(span):
            return None
        own = self.measured.take(self.own[span])
        other = view_map.poses.take(view_map.rows[self.other[span]]).compose(
            self.from_other.take(span)
        )
        bounds, tolerance = np.searchsorted(self.own[span], edges), 2 * self.calibration.noise
        found = [
            propose(*own.take(window), *other.take(window), tolerance)
            for window in map(slice, bounds[:-1], bounds[1:])
        ]
        places = SE2.from_array(
            np.vstack([SE2(*x[:2]).to_array()[:WINDOW_PROPOSALS] for x in found])
        )
        moved = places.position[:, None] + np.exp(1j * places.heading)[:, None] * own.position
        support = (np.abs(moved - other.position) < self.tolerance).sum(1)
        return places.take(support >= WEAK_PROPOSAL * support.max())

    def _unplaced(self, frames: Indices) -> SE2:
        return self.measured.take(frames)


def _best_path(rewards: Floats, costs: Floats) -> tuple[Indices, float]:
    """Viterbi, for rewards (W, K) and the costs (W - 1, K, K) of going on to the next window."""
    scores, before = rewards[0], []
    for reward, cost in zip(rewards[1:], costs, strict=True):
        options = scores - cost
        before.append(options.argmax(1))
        scores = reward + options.max(1)
    path = [int(scores.argmax())]
    for links in reversed(before):
        path.append(links[path[-1]])
    return np.array(path[::-1]), float(scores.max())


def for_drift(config: SurveyConfig, noise: float) -> SurveyConfig:
    """The settings for an `ElasticRegistrar` whose matches have this `noise`."""
    own = config.registration
    # The denser the views, the better a frame's best match, but a window drifts all the same.
    changes = {
        "allowance": own.allowance * (1 + (DRIFT / noise) ** 2),
        "attempts": -(-own.attempts // 2),
        "regrowths": -(-own.regrowths // 3),
    }
    return config.model_copy(update={"registration": own.model_copy(update=changes)})
