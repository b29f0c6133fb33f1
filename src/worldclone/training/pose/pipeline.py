"""The methods `survey` and `oracle`: initialise, map, fit the dynamics, validate."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import cast

import numpy as np
import torch
from pydantic import PositiveInt

from worldclone.data.episode import Episode
from worldclone.data.errors import InputError
from worldclone.models.parts import Dynamics
from worldclone.survey.codec import PoseCodec
from worldclone.survey.config import SurveyConfig
from worldclone.survey.errors import NoSurvey
from worldclone.survey.finish import build_codec, notes_of, trajectories_of
from worldclone.survey.frontend.frames import FrameCache
from worldclone.survey.frontend.pitch import with_measured_pitch, with_true_pitch
from worldclone.survey.initialization.ground_truth import true_poses
from worldclone.survey.initialization.initializer import Initializer
from worldclone.survey.mapping.blank_runs import cut_blank_runs, join_blank_runs
from worldclone.survey.reconstruction import Reconstruction
from worldclone.training.data.dataset import TrainingSet
from worldclone.training.pose.contacts import ContactTraining
from worldclone.training.pose.dynamics import train_motion
from worldclone.training.pose.frames import (
    keyframe_room,
    read_frames,
    read_keyframes,
    sample_segments,
)
from worldclone.training.pose.heights import with_heights
from worldclone.training.pose.left_out import left_out, say_left_out
from worldclone.training.pose.measured_map import with_measured_steps
from worldclone.training.pose.stages import run_stage, solvable
from worldclone.training.pose.track import MOST_FRAMES, drives_laps, survey_track
from worldclone.training.pose.validation import drawing_error, validate
from worldclone.training.pose.visual_odometry import OdometryTraining
from worldclone.training.pose.voxels.settings import VoxelTraining
from worldclone.training.pose.voxels.stage import map_voxels
from worldclone.training.pose.walls.inertial_schedule import Tracking
from worldclone.training.pose.walls.rounds import SceneTraining
from worldclone.training.pose.walls.stage import map_walls
from worldclone.training.representation import Representation

Attempt = Callable[[list[Episode]], Representation]
"""Is given the walks on which to check its map."""

CLEAR_WIN = 3
"""Voxels that draw the keyframes this many times better need no trial on held-out episodes."""
MEASURED_FACTOR = 2
"""Steps are measured in so many times the frames that are then tracked."""
HOPELESS_WALLS = 3
"""Walls are not finished if they begin this many times worse than what calls for voxels."""


class SurveySettings(SurveyConfig, SceneTraining):
    """For `survey`, `oracle` and `auto`."""

    max_frames: PositiveInt
    """Of more, an evenly spread sample of segments is used."""
    views: PositiveInt
    """The most keyframes whose descriptors the encoder keeps."""
    voxels: VoxelTraining
    odometry: OdometryTraining
    tracking: Tracking
    contacts: ContactTraining


@solvable()
def train_survey(
    dataset: TrainingSet, settings: SurveySettings, device: torch.device
) -> Representation:
    """Raises `NoSurvey` if no map can be made. `notes["survey"]["holds"]` says if it is right."""
    frames, held_out = read_frames(dataset, settings.max_frames, settings), dataset.held_out()
    frames = with_measured_pitch(frames)
    made: list[Representation] = []
    failures: list[NoSurvey] = []
    for attempt in _attempts(dataset, frames, settings, device):
        try:
            made.append(attempt(held_out))
        except NoSurvey as failure:
            failures.append(failure)
        else:
            if made[-1].notes["survey"]["holds"] or not held_out:
                break
    if not made:
        raise failures[-1]
    best = max(
        made, key=lambda each: [each.notes["survey"].get(k, 0) for k in ("holds", "explained")]
    )
    say_left_out(best.notes["survey"])
    return best


@solvable()
def train_oracle(
    dataset: TrainingSet, settings: SurveySettings, device: torch.device
) -> Representation:
    if not dataset.has_poses:
        raise InputError(
            dataset.path, "the oracle needs true poses", "Add them, or choose --method survey."
        )
    recon = true_poses(
        with_true_pitch(read_frames(dataset, settings.max_frames, settings)), settings
    )
    recon = _map(dataset, recon, settings, device)
    codec = build_codec(recon, settings.views)
    return Representation(codec, trajectories_of(recon), "motion", {"oracle": notes_of(recon)})


def _attempts(
    dataset: TrainingSet, frames: FrameCache, settings: SurveySettings, device: torch.device
) -> Iterator[Attempt]:
    """The ways to a map, the likeliest first."""
    agreements = [0.0]

    def from_first_map(
        cache: FrameCache, first: Callable[[], Reconstruction], held_out: list[Episode]
    ) -> Representation:
        recon = run_stage("initialisation", first, cache, settings)
        agreements.append(recon.agreement)
        if recon.rigid:
            cut_blank_runs(recon)
        recon = _map(dataset, recon, settings, device)
        if recon.rigid:
            join_blank_runs(recon)
        found, used = (
            _validated(recon, held_out, settings),
            recon.usable() & (recon.odometry.actions >= 0),
        )
        found.notes["survey"]["left_out"] = left_out(recon.cache, used, dataset)
        return found

    def on_track(held_out: list[Episode]) -> Representation:
        found = survey_track(dataset, some(MOST_FRAMES))
        codec = cast(PoseCodec, found.codec).to(device)
        found.notes["survey"] |= validate(codec, held_out, settings.validation)
        return found

    def some(most: int) -> FrameCache:
        odometry = frames.odometry(frames.actions >= 0)
        return frames.part(np.isin(odometry.segment, sample_segments(odometry, most)))

    def by_laps() -> Iterator[Attempt]:
        if frames.pitches is None and drives_laps(some(MOST_FRAMES)):
            yield on_track

    def by_odometry() -> Iterator[Attempt]:
        cache = some(MEASURED_FACTOR * settings.tracking.frames)
        measured = partial(with_measured_steps, dataset, cache, settings, settings.odometry, device)
        yield partial(from_first_map, cache, measured)

    if frames.space is not None:  # as a vehicle's commands are
        yield from chain(by_laps(), by_odometry())
        return
    yield partial(from_first_map, frames, lambda: Initializer(frames, settings).with_fixed_steps())
    if max(agreements) < settings.registration.sure_agreement:
        yield from chain(by_odometry(), by_laps())


def _map(
    dataset: TrainingSet, recon: Reconstruction, settings: SurveySettings, device: torch.device
) -> Reconstruction:
    """From a first map to one with a renderer: walls, or voxels where those draw it better."""
    if not (recon.rigid or recon.known):
        # A frame's pose is refined by its own picture, so all must fit.
        room = min(keyframe_room(dataset, settings), settings.tracking.frames)
        recon = recon.part(sample_segments(recon.odometry, room))
    recon, above = read_keyframes(dataset, recon, device), settings.voxels.above

    def with_voxels(rival: float) -> Reconstruction:
        # Fixed steps are searched for heights only now, which spares every maze that time.
        return map_voxels(with_ground(recon) if recon.rigid else recon, settings.voxels, rival)

    def with_ground(level: Reconstruction) -> Reconstruction:
        stage = partial(with_heights, dataset, level, settings.odometry)
        return level if level.known else run_stage("heights", stage, level.cache, settings)

    if not (recon := recon if recon.rigid else with_ground(recon)).planar:
        return with_voxels(1.0)
    stage = partial(map_walls, recon, settings, settings.tracking, HOPELESS_WALLS * above)
    try:
        walls = run_stage("walls", stage, recon.cache, settings)
    except NoSurvey:
        if above >= 1:
            raise
        return with_voxels(1.0)
    if above >= 1 or (unexplained := walls.unexplained()) <= above:
        return walls
    try:
        voxels = with_voxels(unexplained)
    except NoSurvey:
        return walls
    if CLEAR_WIN * voxels.unexplained() < unexplained:
        return voxels
    if not (held_out := dataset.held_out()):
        return min(walls, voxels, key=Reconstruction.unexplained)
    return min(
        walls,
        voxels,
        key=lambda x: drawing_error(build_codec(x, settings.views), held_out, settings.validation),
    )


def _validated(
    recon: Reconstruction, held_out: list[Episode], settings: SurveySettings
) -> Representation:
    codec, trajectories = build_codec(recon, settings.views), trajectories_of(recon)
    trained: list[Dynamics] = []

    def dynamics() -> Dynamics:
        trained.append(train_motion(codec, trajectories, settings.contacts, recon.device))
        return trained[0]

    verdict = validate(codec, held_out, settings.validation, None if recon.rigid else dynamics)
    notes = {"survey": notes_of(recon) | verdict}
    return Representation(codec, trajectories, "motion", notes, *trained)
