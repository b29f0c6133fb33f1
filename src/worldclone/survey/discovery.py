"""From thumbnails and actions to a first map. The decoder refines it afterwards."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks
from torch import Tensor

from worldclone import progress
from worldclone.data.episode import Floats
from worldclone.models.features import Features
from worldclone.survey.calibration import Calibration, calibrate, main_action
from worldclone.survey.flow import Flow
from worldclone.survey.matching import match_frames
from worldclone.survey.placement import Layout, Placer
from worldclone.survey.proposals import propose
from worldclone.survey.walks import Indices, Poses, Walks

FEATURE_PAIRS = 8000
MAX_ACTIONS = 16
ATTEMPTS = 6
"""Maps grown from different legs. Fewer, if two come out alike."""
LEAST_CLOSED = 0.01
LEAST_PLACED = 0.5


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


def discover(small: Tensor, actions: Indices, changes: Floats, action_count: int) -> Discovery:
    """Thumbnails (N, 3, s, s), the action into each (-1 where a leg starts), and its change."""
    if action_count > MAX_ACTIONS:
        raise NoSurvey(f"there are more than {MAX_ACTIONS} kinds of action")
    with progress.task("finding poses", 4) as advance:
        levels = stillness_levels(changes[actions >= 0])
        options = [Walks(actions, (changes > s) & (actions >= 0), action_count) for s in levels]
        if options[-1].moved.sum() < 64 or len(options[-1].starts) < 2:
            raise NoSurvey("there are too few steps")
        rough = Flow(small, options[-1]).turns()
        features = fit_features(small, options[-1], rough)
        described = features(small)
        advance(1)
        matches = match_frames(described, options[-1])
        advance(1)
        found = [calibrate(walks, matches, rough) for walks in options]
        best = int(np.argmax([calibration.closed if calibration else 0 for calibration in found]))
        walks, calibration = options[best], found[best]
        if calibration is None or calibration.closed < LEAST_CLOSED:
            raise NoSurvey("no fixed motion for each action explains the views that recur")
        advance(1)
        layout = _best_layout(Placer(walks, calibration, described.numpy(), matches))
        advance(1)
    if layout.placed.mean() < LEAST_PLACED:
        raise NoSurvey(f"only {layout.placed.mean():.0%} of the walks fit on one map")
    poses = layout.starts.at(walks.leg).then(walks.reckon(layout.motions))
    camera = guess_camera(Flow(small, walks), calibration)
    motions, noise = layout.motions, calibration.noise
    return Discovery(walks, poses, layout.placed, motions, levels[best], noise, features, *camera)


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


def guess_camera(flow: Flow, calibration: Calibration) -> tuple[float, float]:
    """The spread and the yaw of `Discovery`."""
    steps, turns = calibration.motions
    turning = int(np.argmax(np.abs(turns) * flow.walks.uses / (1 + np.abs(steps))))
    spread = flow.spread(turning, turns[turning])
    main = main_action(flow.walks, calibration.motions)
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
