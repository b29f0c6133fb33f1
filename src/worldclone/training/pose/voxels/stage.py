"""Mapping with voxels, from coarse to fine. Each round is a stage, and is saved when it ends."""

import math
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import torch

from worldclone.data.protocol import FAITHFUL_SHARE
from worldclone.models.scene.voxels.field import Field
from worldclone.models.scene.voxels.pinhole import Pinhole
from worldclone.models.scene.voxels.renderer import VoxelRenderer
from worldclone.survey.collision.posterior import common_direction
from worldclone.survey.errors import NoSurvey
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.mapping.frames import refine_frames
from worldclone.survey.mapping.segment_graph import drop_outliers, optimize_segments
from worldclone.survey.reconstruction import Reconstruction
from worldclone.training.pose.stages import run_stage
from worldclone.training.pose.voxels.elevation import terrain_of
from worldclone.training.pose.voxels.rounds import train_round
from worldclone.training.pose.voxels.settings import VoxelTraining

LONGEST_VIEW = 1.3
"""As a multiple of the diagonal of the ground that was walked. What lies farther is sky."""
SURROUNDINGS = (0.3, 0.4)
"""How far the voxels reach beside and below that ground, and above it, in longest views."""
FOG = 0.1
"""The optical thickness of a cell at the start."""
LEVEL_SHARE = 1 / 3
"""Of all voxels, the most that a new level takes."""
POSE_GRAPH_FROM = 2
POSE_GRAPH_FRAMES = 4000
OUTLIER_ROWS = 4
OUTLIER_ROUNDS = (3, 5)
"""Before these, the segments that are drawn badly are dropped."""
JUDGED_FROM = 2
OPTIMISM = 2
"""From that round on, the voxels are given up if they would lose even by improving this many times
as fast as they just did."""


def map_voxels(recon: Reconstruction, settings: VoxelTraining, rival: float) -> Reconstruction:
    """From rough poses. Raises `NoSurvey` once it cannot leave less unexplained than the `rival`
    share, or than the mean frame's share at which a rollout stops being faithful."""
    shares, seed = [], int(torch.randint(1 << 62, ()))

    def work(recon: Reconstruction, index: int) -> Reconstruction:
        with torch.random.fork_rng([recon.device] if recon.device.type == "cuda" else []):
            torch.manual_seed(seed + index)
            return _round(recon, settings, index)

    for index in range(settings.rounds):
        stage = partial(work, recon, index)
        recon = run_stage(f"voxels {index + 1}", stage, recon.cache, recon.config, alone=True)
        shares.append(recon.unexplained())
        if index >= JUDGED_FROM and (left := settings.rounds - 1 - index):
            gain = min(1, shares[-1] / (shares[-2] + 1e-9))
            if shares[-1] * gain ** (OPTIMISM * left) > min(rival, FAITHFUL_SHARE):
                raise NoSurvey(
                    f"the map leaves {shares[-1]:.0%} of the frames' variance unexplained"
                )
    return recon


def _round(recon: Reconstruction, settings: VoxelTraining, index: int) -> Reconstruction:
    height, width = size = cast(tuple[int, int], recon.cache.frames.shape[1:3])
    samples = round(settings.cells_per_pixel * max(height, width) / 2)
    if index == 0:
        recon = _along_axes(recon)
        field, camera = _first_field(recon, settings, samples), _first_camera(recon, size)
        depth = max(1.0, field.levels[0].cell * settings.coarsest / 10)
    else:
        renderer = cast(VoxelRenderer, recon.renderer)
        if not recon.known and index >= POSE_GRAPH_FROM:
            if recon.rigid:
                optimize_segments(recon, most_frames=POSE_GRAPH_FRAMES)
            else:
                refine_frames(recon, settings.rounds - 1 - index)
        if not recon.known and index in OUTLIER_ROUNDS:
            drop_outliers(recon, recon.preview(OUTLIER_ROWS))
        field, camera, depth = renderer.field(), renderer.camera, recon.depth()
        field.drop_atlas()
    last = index + 1 == settings.rounds
    recon = replace(recon, renderer=None)
    recon, field, depths = train_round(recon, field, camera, settings, index, last, depth)
    if last:
        field = field.pruned(depths)
    else:
        room = min(settings.voxels - len(field.voxels) * 2 // 3, LEVEL_SHARE * settings.voxels)
        field = field.refined(depths, samples, int(room))
    return replace(recon, renderer=VoxelRenderer.of(field, camera, size, terrain_of(recon)))


def _along_axes(recon: Reconstruction) -> Reconstruction:
    """Cells hold a wall or a post more sharply, and in fewer of them, if it is not aslant."""
    turn = SE2(np.zeros(1, complex), -np.array([common_direction(*recon.boundary_points())]))
    return replace(recon, poses=turn.compose(recon.poses))


def _first_field(recon: Reconstruction, settings: VoxelTraining, sky: int) -> Field:
    places = recon.poses.to_array()[recon.usable(), :2]
    longest = LONGEST_VIEW * max(4.0, math.hypot(*np.ptp(places, axis=0)))
    beside, above = np.multiply(SURROUNDINGS, longest)
    low, high = np.append(places.min(0), 0) - beside, np.append(places.max(0) + beside, above)
    return Field.of_fog(low, high, longest / settings.coarsest, settings.coarsest, sky, FOG)


@torch.no_grad()
def _first_camera(recon: Reconstruction, size: tuple[int, int]) -> Pinhole:
    camera = Pinhole(size).to(recon.device)
    camera.log_tan.fill_(math.log(recon.front_end.tan_half_fov))
    camera.angles[0], camera.angles[1] = recon.front_end.camera_yaw, recon.front_end.camera_pitch
    camera.horizon.fill_(recon.front_end.horizon)
    return camera
