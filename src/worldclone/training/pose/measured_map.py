"""The first map of an agent whose steps are not fixed: visual odometry, and then registration."""

from functools import partial

import numpy as np
import torch

from worldclone import progress
from worldclone.survey.config import SurveyConfig
from worldclone.survey.frontend.descriptors import describe
from worldclone.survey.frontend.frames import FrameCache
from worldclone.survey.frontend.levelling import with_level_views
from worldclone.survey.frontend.retrieval import match_frames
from worldclone.survey.initialization.elastic import ElasticRegistrar, for_drift
from worldclone.survey.initialization.incremental import first_map
from worldclone.survey.initialization.initializer import require_steps
from worldclone.survey.initialization.loop_closures import (
    best_noise,
    close_loops,
    closing_turns,
    turn_scale,
)
from worldclone.survey.initialization.straightening import straighten
from worldclone.survey.motion.fitting import refit_strides
from worldclone.survey.motion.fusion import StepFusion
from worldclone.survey.reconstruction import FrontEnd, Reconstruction
from worldclone.training.data.dataset import TrainingSet
from worldclone.training.pose.frames import read_pictures
from worldclone.training.pose.visual_odometry import OdometryTraining, VisualOdometry

NEW_VIEW = 0.5
"""In grey levels. A frame that differs less from the last is matched with no other."""


def with_measured_steps(
    dataset: TrainingSet,
    cache: FrameCache,
    config: SurveyConfig,
    settings: OdometryTraining,
    device: torch.device,
) -> Reconstruction:
    """Raises `NoSurvey`."""
    odometry, changing = (cache.odometry(cache.changes > least) for least in (-1, NEW_VIEW))
    require_steps(changing := with_level_views(changing, cache))
    pictures = read_pictures(dataset, cache).numpy()
    pitches = np.zeros(len(pictures)) if cache.pitches is None else cache.pitches
    tracker = VisualOdometry(pictures, pitches, odometry, cache.aspect, settings, device)
    features, described = describe(cache, changing, tracker.turns())
    matches = match_frames(described, changing)
    for index in range(settings.rounds):
        tracker.scale_turns(turn_scale(odometry, tracker.turns(), matches))
        views = tracker.improve(index + 1 == settings.rounds)

    with progress.task("finding poses", 1) as advance:
        loops, noise = close_loops(views, matches)
        measured, motion = tracker.measured(), closing_turns(odometry, tracker.motion, loops)
        fusion = StepFusion(
            odometry, motion := refit_strides(odometry, motion, measured, 3), measured
        )
        steps = fusion.edges(step_noise := best_noise(fusion, loops))
        given = changing, steps, loops, noise, described.numpy(), matches
        *_, best = first_map(partial(ElasticRegistrar, *given), for_drift(config, noise))
        advance(1)
    tan, _, horizon = tracker.lens
    front_end = FrontEnd(
        features, 0.0, noise, tan, 0.0, tracker.pitch, horizon, tracker.pitch_scale()
    )
    reached = best.motions.to_array()[best.registered[odometry.segment], :2]
    poses = best.motions.retract(-np.append(reached.min(0) + reached.max(0), 0) / 2)
    recon = Reconstruction(cache, config, front_end, odometry, motion, poses, best.registered)
    recon.measured, recon.step_noise = measured, step_noise
    recon.require_registered()
    straighten(recon, loops)
    return recon
