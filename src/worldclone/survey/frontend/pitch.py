"""Whether actions look up and down, by how much, and the pitch of every frame.

Steps measure only changes of pitch. Where a segment began follows from the steps that a limit cut
short, and from the views that it shares with other segments.
"""

from dataclasses import replace

import numpy as np
import torch.nn.functional as F

from worldclone.data.episode import Floats
from worldclone.models.monocular_depth import DEPTH_SIDE, PICTURE_SIDE
from worldclone.models.pitch import PitchControl
from worldclone.survey.frontend.descriptors import fit_features
from worldclone.survey.frontend.frames import FrameCache
from worldclone.survey.frontend.image_motion import USUAL_TAN_HALF_FOV
from worldclone.survey.frontend.retrieval import match_frames
from worldclone.survey.geometry.se2 import Indices
from worldclone.survey.optim.robust import robust_weights
from worldclone.survey.two_view.pixels import MOTION
from worldclone.survey.two_view.views import DepthViews

TRIAL_STEPS, PIECE_STEPS = 2000, 4096
FIRST_TURNS, FIRST_PITCHES = (0, -0.3, 0.3, -0.65, 0.65, 0, 0), (0, 0, 0, 0, 0, -0.35, 0.35)
FLAT_SIGMAS = np.array([0.3, 0.005, 0.7, 0.005, 0.7])
"""All is taken to lie at a distance of 1, so a step aside passes for a turn."""
LEAST_LOOK = 0.015
"""In radians, by an action or by a standard deviation of a vector's part."""
SAME_LOOK = 0.15
"""Actions whose gains differ in size by a smaller share are taken for equal or opposite."""
DIVISIONS = 4
"""Limits and starts are tried at every so-manieth of the usual look."""
MOST_STARTS, JUDGED_SEGMENTS = 96, 48
AS_GOOD = 1.02
LEAST_EXPLAINED = 0.5
MATCH_ROUNDS = 3


def with_measured_pitch(cache: FrameCache) -> FrameCache:
    """As the usual lens would see it."""
    steps = np.flatnonzero(cache.actions >= 0)
    if not len(steps):
        return cache
    trial = steps[:: 1 + len(steps) // TRIAL_STEPS]
    if not _gains(cache, trial, _image_motions(cache, trial)).any():
        return cache
    motions = np.zeros((len(cache.actions), MOTION))
    for part in np.array_split(steps, 1 + len(steps) // PIECE_STEPS):
        motions[part] = _image_motions(cache, part)
    gains, changes = _gains(cache, steps, motions[steps]), motions[:, -1]
    if not gains.any():
        return cache
    fit = _Courses(cache, PitchControl(gains=gains.tolist(), low=0, high=0), changes)
    pitches = fit.pitches()
    looks = fit.commanded != 0
    missed = np.abs(changes - np.diff(pitches, prepend=0))[looks]
    if missed.mean() > (1 - LEAST_EXPLAINED) * np.abs(changes[looks]).mean():
        return cache

    odometry = cache.odometry(cache.changes > 0)
    features = fit_features(cache.small, odometry, np.abs(motions[:, 2]) + np.abs(changes))
    own, other = np.hstack([both := match_frames(features(cache.small), odometry).T, both[::-1]])
    for _ in range(MATCH_ROUNDS):
        pitches = fit.pitches(own, pitches[other])
    return _with_pitches(cache, fit.control.gains, pitches)


def with_true_pitch(cache: FrameCache) -> FrameCache:
    """For the oracle."""
    if cache.height_pitch is None or not np.ptp(pitches := cache.height_pitch[:, 1]):
        return cache
    steps, motions = np.flatnonzero(cache.actions >= 0), np.zeros((len(pitches), MOTION))
    motions[1:, -1] = np.diff(pitches)
    gains = _gains(cache, steps, motions[steps])
    return _with_pitches(cache, gains.tolist(), pitches) if gains.any() else cache


def _with_pitches(cache: FrameCache, gains: list[float], pitches: Floats) -> FrameCache:
    pitches = pitches - np.quantile(pitches, 0.5, method="nearest")
    control = PitchControl(gains=gains, low=pitches.min(), high=pitches.max())
    return replace(cache, pitch_control=control, pitches=pitches)


def _image_motions(cache: FrameCache, steps: Indices) -> Floats:
    """(n, MOTION) into these frames."""
    small = cache.small[np.append(steps - 1, steps)].float()
    pictures = F.interpolate(small, PICTURE_SIDE, mode="bilinear").round().byte()
    flat = np.ones((len(small), DEPTH_SIDE, DEPTH_SIDE), np.float32)
    lens = USUAL_TAN_HALF_FOV, USUAL_TAN_HALF_FOV * cache.aspect, 0.0
    views = DepthViews(
        pictures.permute(0, 2, 3, 1).contiguous().numpy(), flat, np.zeros(len(small)), lens
    )
    guesses = np.zeros((len(steps), len(FIRST_TURNS), MOTION))
    guesses[..., 2], guesses[..., -1] = FIRST_TURNS, FIRST_PITCHES
    return views.align(np.arange(len(small)).reshape(2, -1).T, guesses, FLAT_SIGMAS).motions


def _gains(cache: FrameCache, steps: Indices, motions: Floats) -> Floats:
    """Zero for what does not look. A step ahead moves the floor down the picture, but by less than
    it enlarges it."""
    vectors = cache.vectors
    design = np.eye(cache.action_count)[cache.actions[steps]] if vectors is None else vectors[steps]
    targets = motions[:, [0, -1]]
    # A look that a limit stopped must not pass for the usual one.
    weights = np.abs(targets[:, 1]).clip(LEAST_LOOK / 4, 4 * LEAST_LOOK)
    for share in np.geomspace(0.5, 0.1, 8):
        weighted = design.T * weights
        fitted = np.linalg.lstsq(weighted @ design, weighted @ targets)[0]
        misses = np.abs(targets[:, 1] - design @ fitted[:, 1])
        weights = robust_weights(misses, LEAST_LOOK + share * np.abs(design @ fitted[:, 1]))
    ahead, gains = fitted.T
    if vectors is not None:
        return gains * (
            np.abs(gains) > np.maximum(LEAST_LOOK / (design.std(0) + 1e-12), abs(ahead))
        )
    sizes = np.abs(gains) * (np.abs(gains) > np.maximum(LEAST_LOOK, np.abs(ahead)))
    alike = np.abs(sizes - sizes[:, None]) <= SAME_LOOK * sizes
    gains = np.sign(gains) * (alike @ sizes) / alike.sum(1)
    return gains * (gains.min() < 0 < gains.max())


class _Courses:
    """The range between the limits, and each segment's pitches from every start within it."""

    def __init__(self, cache: FrameCache, control: PitchControl, changes: Floats) -> None:
        self.changes, linked = changes, cache.actions >= 0
        self.commanded = control.commanded(cache.taken) * linked
        sizes = np.abs(self.commanded)
        self.usual = np.quantile(sizes, 0.5, weights=sizes, method="inverted_cdf")
        firsts = np.flatnonzero(~linked)
        self.spans = [*map(slice, firsts, [*firsts[1:], len(linked)])]
        self.grain = self.usual / DIVISIONS * -(-np.pi * DIVISIONS / self.usual // MOST_STARTS)
        some = self.spans[:: 1 + len(self.spans) // JUDGED_SEGMENTS]
        highs = np.arange(self.grain, np.pi, self.grain)
        options = [control.model_copy(update={"high": float(high)}) for high in highs]
        costs = np.array([sum(self._of(each, span)[1].min() for span in some) for each in options])
        self.control = options[np.argmax(costs <= AS_GOOD * costs.min())]

    def pitches(self, frames: Indices | None = None, seen: Floats | None = None) -> Floats:
        """(N,), given the pitches that some `frames` were `seen` to have."""
        found = []
        for span in self.spans:
            courses, costs = self._of(self.control, span)
            if frames is not None and seen is not None:
                own = (frames >= span.start) & (frames < span.stop)
                gaps = courses[frames[own] - span.start] - seen[own, None]
                costs += self._costs(gaps) / max(1, own.sum() / len(courses)) / DIVISIONS
            # If nothing else tells, it looks about level on average.
            costs += np.abs(courses.mean(0) - self.control.high / 2)
            found.append(courses[:, costs.argmin()])
        return np.concatenate(found)

    def _of(self, control: PitchControl, span: slice) -> tuple[Floats, Floats]:
        """Courses (T, K), and what each costs (K,)."""
        starts = np.arange(0, control.high + self.grain / 2, self.grain)
        looks = np.flatnonzero(commanded := self.commanded[span])
        courses = control.courses(starts, commanded[looks])
        costs = self._costs(np.diff(courses, axis=0) - self.changes[span][looks, None])
        return courses[np.cumsum(commanded != 0)], costs

    def _costs(self, gaps: Floats) -> Floats:
        return np.log1p((gaps * DIVISIONS / self.usual) ** 2).sum(0)
