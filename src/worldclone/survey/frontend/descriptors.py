"""Fitting the global descriptor, by slow feature analysis."""

import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.features import Features
from worldclone.survey.frontend.frames import FrameCache
from worldclone.survey.frontend.levelling import levelled
from worldclone.survey.geometry.odometry import Odometry

FEATURE_PAIRS = 8000


def describe(cache: FrameCache, odometry: Odometry, turns: Floats) -> tuple[Features, Tensor]:
    """The encoder's features, and each frame's (N, FEATURES) for the first map."""
    turns = np.abs(turns) + np.abs(cache.looks())
    features = fit_features(cache.small, odometry, turns)
    if cache.pitches is not None:
        own = fit_features(small := levelled(cache), odometry, turns)
        return features, own(small)
    return features, features(cache.small)


def fit_features(small: Tensor, odometry: Odometry, turns: Floats) -> Features:
    """What changes in a step that does not turn is taken for noise. `turns` (N,) are rough."""
    straight = np.abs(turns) <= np.quantile(np.abs(turns), 0.98) / 2
    steps = np.flatnonzero(odometry.moved & straight)
    if not len(steps):
        steps = np.flatnonzero(odometry.moved)
    chosen = torch.from_numpy(steps[:: 1 + len(steps) // FEATURE_PAIRS])
    features = Features()
    features.fit(small[chosen - 1], small[chosen])
    return features
