"""Fitting the motion model to measured steps, of which many met obstacles."""

import numpy as np

from worldclone.data.episode import Floats
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.motion.fusion import Measured, StepFusion
from worldclone.survey.motion.linear import USUAL_GAINS, LinearMotionModel
from worldclone.survey.optim.robust import robust_weights

LEAST_GAPS = np.array([0.03, 0.001])
EXACT_FACTORS = (2, 1, 0.5, 0.3, 0.2, 0.1)
"""Of those, in each further round."""
LEAST_WEIGHTS = np.array([0, 0.03])
"""Of a stride and a turn. A rare history's turns would else be taken for outliers one and all."""


def fit_motion(odometry: Odometry, steps: SE2, trust: Floats, rounds: int = 4) -> LinearMotionModel:
    """`trust` (N, 2) is for strides and turns, or (N, 1) for both."""
    lengths, trust = np.abs(steps.position), trust * np.ones(2) * (odometry.actions >= 0)[:, None]
    # An agent that is stuck would fit a model that never moves.
    weights = moving = trust * np.column_stack(
        [lengths.clip(max=np.quantile(lengths, 0.7)), 1 + 0 * lengths]
    )
    retention: Floats | SE2 = np.zeros(3)
    usual = USUAL_GAINS
    for _ in range(rounds):
        motion = LinearMotionModel.fit(odometry, steps, weights, retention, usual + LEAST_GAPS / 4)
        # Errors of measurement and long contacts both last, and would pass for retention.
        retention = motion.dead_reckon(odometry).increments()
        gaps = _gaps(odometry, motion, steps)
        usual = np.quantile(gaps, 0.5, 0, weights=moving + 1e-9, method="inverted_cdf")
        weights = trust * robust_weights(gaps, 4 * usual + LEAST_GAPS).clip(min=LEAST_WEIGHTS)
    return motion


def refit_strides(
    odometry: Odometry, motion: LinearMotionModel, measured: Measured, rounds: int
) -> LinearMotionModel:
    """From the steps that seem free, as they were if the model's turns are right."""
    trust = sureness(measured.covariance[:, 2, 2] ** -0.5)
    turns = motion.dead_reckon(odometry).increments().heading
    for _ in range(rounds):
        fusion = StepFusion(odometry, motion, measured)
        motion = fit_motion(odometry, SE2(fusion.held, turns), trust * fusion.clear(), 3)
    return motion


def sureness(detail: Floats) -> Floats:
    """(N, 1) from 0 to 1, by how much each picture tells."""
    return (detail / (detail + np.median(detail) + 1e-9))[:, None]


def fit_exact_motion(odometry: Odometry, steps: SE2, trust: Floats) -> LinearMotionModel:
    """From steps so good that the free ones stand out as those that fit."""
    motion = fit_motion(odometry, steps, trust)
    for factor in EXACT_FACTORS:
        weights = robust_weights(_gaps(odometry, motion, steps), factor * LEAST_GAPS)
        weights = trust * weights.clip(min=LEAST_WEIGHTS)
        motion = LinearMotionModel.fit(odometry, steps, weights, steps, factor * LEAST_GAPS / 4)
    return motion


def _gaps(odometry: Odometry, motion: LinearMotionModel, steps: SE2) -> Floats:
    """(N, 2) of strides and turns, from the free ones."""
    free = motion.free_steps(odometry, steps)
    return np.abs(np.column_stack([free.position - steps.position, free.heading - steps.heading]))
