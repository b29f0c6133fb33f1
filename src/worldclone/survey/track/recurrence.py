"""Matches between laps, and whether the agent drives laps at all."""

import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.survey.errors import NoSurvey
from worldclone.survey.frontend.retrieval import match_frames, nearest_frames
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import Indices

SEQUENCE = np.array([-6, -3, 0, 3, 6])
"""The frames about each that describe it. One view has look-alikes, and a sequence few."""
LATER, SLACK = 40, 10
"""In frames. Two laps are compared so much later, of which one may lead by so much."""
CHANCE = 0.1
"""The share of unrelated pairs that pass for alike."""
JUDGED_PAIRS, FEWEST_PAIRS = 2000, 100
RETURNS = 300
LEAST_SHARE = 0.45
"""Of the matches, those that must still hold later. Roaming gives about `CHANCE`."""
SEGMENT_FRAMES = 48
"""No lap is shorter. A frame has one match at most in each such stretch."""
CHECKED = (-LATER, -LATER // 2, 0, LATER // 2, LATER)
SURELY_RIGHT = 0.3
"""A share of the matches. The others must be nearer to these than to unrelated frames."""


def follows_track(features: Tensor, odometry: Odometry) -> bool:
    """Whether frames that look alike are mostly followed by frames that do too."""
    pairs = _apart(nearest_frames(features, _in_stretches(odometry), 1))
    pairs = pairs[(pairs + LATER + SLACK < odometry.ends[odometry.segment[pairs]]).all(1)]
    if len(pairs) < FEWEST_PAIRS:
        return False
    pairs = pairs[:: 1 + len(pairs) // JUDGED_PAIRS]
    later, unrelated = (_distances(features, each + LATER) for each in (pairs, _shuffled(pairs)))
    return bool((later < np.quantile(unrelated, CHANCE)).mean() > LEAST_SHARE)


def match_laps(features: Tensor, odometry: Odometry) -> Indices:
    """(M, 2), the earlier frame first."""
    pairs = _apart(match_frames(_as_sequences(features, odometry), _in_stretches(odometry)))
    if len(pairs) < FEWEST_PAIRS:
        raise NoSurvey("too few views recur")
    firsts, lasts = (x[odometry.segment[pairs]] for x in (odometry.starts, odometry.ends - 1))
    around = [_distances(features, (pairs + k).clip(firsts, lasts)) for k in CHECKED]
    # The laps may part on one side, at a fork or where an episode ends.
    gaps = np.sort(around, 0)[: len(CHECKED) - 1].mean(0)
    unrelated = np.median(_distances(features, _shuffled(pairs)))
    return pairs[gaps < np.sqrt(np.quantile(gaps, SURELY_RIGHT) * unrelated)]


def first_returns(features: Tensor, odometry: Odometry, matches: Indices) -> Indices:
    """(n, 2): some frames, each with the one a lap later in its segment, where there is one."""
    described, found = _as_sequences(features, odometry), []
    some = matches[:: 1 + len(matches) // RETURNS]
    alike, unrelated = (
        (described[each[:, 0]] - described[each[:, 1]]).norm(dim=1).median().item()
        for each in (some, _shuffled(some))
    )
    for frame in some[:, 0]:
        later = described[frame : odometry.ends[odometry.segment[frame]]]
        gaps = (later - described[frame]).norm(dim=1).numpy()
        back = (gaps < (alike + unrelated) / 2) & (np.maximum.accumulate(gaps) > 0.8 * unrelated)
        back[:SEGMENT_FRAMES] = False
        if back.any():
            first = back.argmax()
            found.append((frame, frame + first + gaps[first : first + LATER].argmin()))
    return np.array(found, np.int64).reshape(-1, 2)


def _as_sequences(features: Tensor, odometry: Odometry) -> Tensor:
    firsts, lasts = (x[odometry.segment, None] for x in (odometry.starts, odometry.ends - 1))
    return features[(np.arange(len(odometry))[:, None] + SEQUENCE).clip(firsts, lasts)].flatten(1)


def _distances(features: Tensor, pairs: Indices) -> Floats:
    """(n,) from the first of each pair to the nearest frame within `SLACK` of the second."""
    about = (pairs[:, 1:] + np.arange(-SLACK, SLACK + 1)).clip(0, len(features) - 1)
    own = features[pairs[:, 0]]
    return np.min([(features[others] - own).norm(dim=1).numpy() for others in about.T], 0)


def _shuffled(pairs: Indices) -> Indices:
    return np.column_stack([pairs[:, 0], pairs[torch.randperm(len(pairs)).numpy(), 1]])


def _in_stretches(odometry: Odometry) -> Odometry:
    return odometry.cut(odometry.ages % SEGMENT_FRAMES == 0)


def _apart(pairs: Indices) -> Indices:
    return pairs[np.ptp(pairs, axis=1) >= SEGMENT_FRAMES]
