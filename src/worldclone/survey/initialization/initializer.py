"""From thumbnails and actions to a first map. The decoder refines it afterwards."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks
from torch import Tensor

from worldclone import progress
from worldclone.data.episode import Floats
from worldclone.models.features import Features
from worldclone.survey.frontend.image_motion import Flow
from worldclone.survey.frontend.retrieval import match_frames
from worldclone.survey.geometry.odometry import Indices, Poses, Walks
from worldclone.survey.geometry.ransac import propose
from worldclone.survey.initialization.global_positions import lay_out
from worldclone.survey.initialization.incremental import Layout, Placer
from worldclone.survey.initialization.rotation_averaging import closing, step_turns
from worldclone.survey.motion.calibration import calibrate, main_action
from worldclone.survey.motion.linear import Inertia

FEATURE_PAIRS = 8000
MAX_ACTIONS = 16
ATTEMPTS = 6
"""Maps grown from different legs. Fewer, if two come out alike."""
LEAST_CLOSED = 0.01
LEAST_PLACED = 0.5
MOMENTUM_GAIN = 1.1
"""Momentum is likely if turns that depend on those before close this many times the loops."""
BLAND = 0.2
"""A share of the matches."""


class NoSurvey(Exception):
    """The data does not fit the survey's premise. The message says how."""


@dataclass(frozen=True)
class Discovery:
    """Poses for the frames, and what the encoder and the camera start from."""

    walks: Walks
    poses: Poses
    """(N,)."""
    placed: np.ndarray
    """(L,) the legs whose poses are known."""
    motions: Poses
    stillness: float
    match_noise: float
    features: Features
    spread: float
    """tan(half the field of view), roughly."""
    yaw: float
    """From the walker's heading to the camera's axis, roughly."""
    inertia: Inertia | None = None
    """Of a walker with momentum, whose `motions` are those at full speed."""


class Surveyor:
    """Thumbnails (N, 3, s, s), the action into each (-1 where a leg starts), and its change."""

    def __init__(self, small: Tensor, actions: Indices, changes: Floats, action_count: int) -> None:
        if action_count > MAX_ACTIONS:
            raise NoSurvey(f"there are more than {MAX_ACTIONS} kinds of action")
        with progress.task("matching views", 3) as advance:
            levels = stillness_levels(changes[actions >= 0])
            options = [Walks(actions, (changes > s) & (actions >= 0), action_count) for s in levels]
            if options[-1].moved.sum() < 64 or len(options[-1].starts) < 2:
                raise NoSurvey("there are too few steps")
            self.small, self.rough = small, Flow(small, options[-1]).turns()
            self.features = fit_features(small, options[-1], self.rough)
            self.described = self.features(small)
            advance(1)
            self.matches = match_frames(self.described, options[-1])
            advance(1)
            found = [calibrate(walks, self.matches, self.rough) for walks in options]
            best = int(np.argmax([each.closed if each else 0 for each in found]))
            self.walks, self.calibration, self.stillness = options[best], found[best], levels[best]
            advance(1)

    def routes(self) -> list[Callable[[], Discovery]]:
        """The ways to a map, the likelier first. Each may raise `NoSurvey`."""
        walks, turns = self.walks, step_turns(self.walks, self.matches, self.rough)
        if self.calibration is not None and turns is not None:
            fixed = self.calibration.motions.heading[walks.actions] * walks.moved
            own, plain = (closing(walks, self.matches, each) for each in (turns, fixed))
            if own > MOMENTUM_GAIN * plain:
                return [self.with_momentum, self.with_fixed_steps]
        return [self.with_fixed_steps, self.with_momentum]

    def with_fixed_steps(self) -> Discovery:
        walks, calibration = self.walks, self.calibration
        if calibration is None or calibration.closed < LEAST_CLOSED:
            raise NoSurvey("no fixed motion for each action explains the views that recur")
        with progress.task("finding poses", 1) as advance:
            layout = _best_layout(Placer(walks, calibration, self.described.numpy(), self.matches))
            advance(1)
        require_placed(float(layout.placed.mean()))
        poses = layout.starts.at(walks.leg).then(walks.reckon(layout.motions))
        camera = guess_camera(Flow(self.small, walks), calibration.motions)
        found = poses, layout.placed, layout.motions, self.stillness, calibration.noise
        return Discovery(walks, *found, self.features, *camera)

    def with_momentum(self) -> Discovery:
        walks = self.walks.unrefused()
        # The closest matches are of blank walls, which look the same everywhere.
        first, second = torch.from_numpy(self.matches.T)
        gaps = (self.described[first] - self.described[second]).norm(dim=1)
        matches = self.matches[np.sort(gaps.argsort(stable=True)[int(BLAND * len(gaps)) :])]
        with progress.task("finding poses", 1) as advance:
            turns = step_turns(walks, matches, self.rough)
            found = None if turns is None else lay_out(walks, self.described, matches, turns)
            advance(1)
        if found is None:
            raise NoSurvey("no turns explain the views that recur")
        poses, inertia = found
        motions, placed = inertia.steady(), np.ones(len(walks.starts), bool)
        camera = guess_camera(Flow(self.small, self.walks.at_full_speed()), motions)
        noise = match_noise(poses, matches)
        return Discovery(walks, poses, placed, motions, 0.0, noise, self.features, *camera, inertia)


def require_placed(share: float) -> None:
    if share < LEAST_PLACED:
        raise NoSurvey(f"only {share:.0%} of the walks fit on one map")


def match_noise(poses: Poses, matches: Indices) -> float:
    """The usual distance between two views that look alike, in steps."""
    gaps = np.abs(np.subtract(*poses.position[matches.T]))
    return float(np.clip(np.quantile(gaps, 0.25), 0.3, 1.5)) if len(gaps) else 1.0


def stillness_levels(changes: Floats) -> list[float]:
    """Rising candidates for the most that a refused step changes the picture.

    In lossless frames that is nothing. In lossy video the refused steps form a hump of their own.
    """
    levels = [0.0]
    if (changes > 0).any():
        logs = np.log(changes[changes > 0])
        counts, edges = np.histogram(logs, 96, (np.median(logs) - 7, np.median(logs)))
        density = np.log(gaussian_filter1d(counts + 1.0, 1.5))
        valleys, found = find_peaks(-density, prominence=0.7)
        for valley in valleys[np.argsort(-found["prominences"])[:2]]:
            if counts[:valley].sum() > 0.003 * len(changes):
                levels.append(float(np.exp(edges[valley])))
    return sorted(levels)


def fit_features(small: Tensor, walks: Walks, turns: Floats) -> Features:
    """What changes in a step that does not turn is taken for noise."""
    straight = np.abs(turns) <= np.abs(turns).max() / 2
    steps = np.flatnonzero(walks.moved & straight[walks.actions])
    if not len(steps):
        steps = np.flatnonzero(walks.moved)
    chosen = torch.from_numpy(steps[:: 1 + len(steps) // FEATURE_PAIRS])
    features = Features()
    features.fit(small[chosen - 1], small[chosen])
    return features


def guess_camera(flow: Flow, motions: Poses) -> tuple[float, float]:
    """The spread and the yaw of `Discovery`."""
    steps, turns = motions
    turning = int(np.argmax(np.abs(turns) * flow.walks.uses / (1 + np.abs(steps))))
    spread = flow.spread(turning, turns[turning])
    main = main_action(flow.walks, motions)
    return spread, float(np.angle(steps[main])) - flow.bearing(main, turns[main], spread)


def _best_layout(placer: Placer) -> Layout:
    layouts: list[Layout] = []
    linked = np.argsort(-placer.links.sum(1), kind="stable")
    for first in linked[:: max(1, len(linked) // (2 * ATTEMPTS))][:ATTEMPTS]:
        layouts.append(placer.lay_out(first))
        layouts.sort(key=lambda layout: -layout.agreement)
        if len(layouts) > 1 and _alike(layouts[0], layouts[1], placer.tolerance):
            break
    return layouts[0]


def _alike(one: Layout, other: Layout, tolerance: float) -> bool:
    """Whether one rigid motion carries nearly every leg of one map onto the other."""
    both = one.placed & other.placed
    *_, support = propose(*one.starts.at(both), *other.starts.at(both), tolerance)
    return support.max(initial=0) > 0.95 * len(both)
