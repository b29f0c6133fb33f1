"""Measuring how each step rises, once there is a first map."""

from dataclasses import replace

import numpy as np

from worldclone.models.monocular_depth import MonocularDepth
from worldclone.survey.mapping.heights import fit_heights
from worldclone.survey.reconstruction import Reconstruction
from worldclone.survey.two_view.sweep import Neighbourhoods
from worldclone.survey.two_view.views import DepthViews
from worldclone.training.data.dataset import TrainingSet
from worldclone.training.pose.depth import predict_nearness, train_depth
from worldclone.training.pose.frames import read_pictures
from worldclone.training.pose.visual_odometry import OdometryTraining

MOST_STEPS = 30_000
SHORTEST_STRIDE = 0.25
SIGMAS = np.array([0.2, 0.1, 0.02, 0.7])
"""Of a step on the first map, and of its rise."""
EFFORT = 0.4
"""A share of the frames and the steps with which visual odometry learns depth."""
USUAL_NEARNESS = 0.15
"""An inverse depth in steps, about which the planes of the sweep reach far both ways."""


def with_heights(
    dataset: TrainingSet, recon: Reconstruction, settings: OdometryTraining
) -> Reconstruction:
    strides, front_end = recon.poses.increments(), recon.front_end
    travels = recon.usable() & recon.odometry.moved & (np.abs(strides.position) > SHORTEST_STRIDE)
    if not len(steps := np.flatnonzero(travels)[:: 1 + travels.sum() // MOST_STEPS]):
        return recon
    pictures = read_pictures(dataset, recon.cache).numpy()
    cameras = recon.poses.compose(front_end.mount())
    pitches = front_end.camera_pitch + recon.pitches().sum(1)
    tan = front_end.tan_half_fov
    lens = tan, tan * recon.cache.aspect, front_end.horizon

    sources = steps[:: 1 + int(len(steps) / (EFFORT * settings.stereo_frames))]
    near = Neighbourhoods.about(sources, cameras, recon.odometry, np.ones(len(pitches)))
    network = MonocularDepth().to(recon.device)
    brief = {"steps": max(1, round(EFFORT * settings.schedule.steps))}
    schedule = settings.schedule.model_copy(update=brief)
    train_depth(network, pictures, pitches, lens, near, USUAL_NEARNESS, schedule)

    shown = np.append(steps, steps - 1)
    nearness = predict_nearness(network, pictures[steps], USUAL_NEARNESS)
    views = DepthViews(pictures[shown], nearness, pitches[shown], lens)
    guesses = np.pad(cameras.increments().to_array()[steps], ((0, 0), (0, 1)))
    pairs = np.arange(len(steps))[:, None] + (len(steps), 0)
    found = views.align(pairs, guesses[:, None], SIGMAS)
    sigmas = np.sqrt(np.linalg.inv(found.information + np.diag(SIGMAS**-2))[:, 3, 3])
    given = steps, guesses[:, 0], found.motions[:, 3], sigmas
    return replace(recon, heights=fit_heights(recon.poses.position, *given))
