"""The methods `survey` and `oracle`."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt
from scipy.sparse.linalg import ArpackError

from worldclone.data.errors import InputError
from worldclone.survey.codec import PoseCodec, PoseSpec
from worldclone.survey.errors import NoSurvey
from worldclone.survey.frontend.frames import FrameCache
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.initialization.ground_truth import true_poses
from worldclone.survey.initialization.initializer import Discovery, Initializer
from worldclone.survey.localization.database import contrast
from worldclone.survey.mapping.bundle import measure_body
from worldclone.survey.mapping.reconstruction import Reconstruction
from worldclone.survey.momentum_codec import MomentumCodec
from worldclone.training.data.dataset import TrainingSet
from worldclone.training.data.sampler import Trajectory
from worldclone.training.pose.contacts import ContactTraining
from worldclone.training.pose.frames import evenly, read_frames
from worldclone.training.pose.inertial_schedule import Tracking, track
from worldclone.training.pose.scene import SceneTraining, fit_scene
from worldclone.training.pose.validation import validate
from worldclone.training.representation import Representation


class SurveySettings(SceneTraining):
    """For `survey`, `oracle` and `auto`."""

    max_frames: PositiveInt
    """Of more, an evenly spread sample of segments is used."""
    views: PositiveInt
    """The most views that the encoder keeps."""
    tracking: Tracking
    contacts: ContactTraining


def train_survey(
    dataset: TrainingSet, settings: SurveySettings, device: torch.device
) -> Representation:
    """Raises `NoSurvey` if no map can be made. `notes["survey"]["holds"]` says if it is right."""
    cache = read_frames(dataset, settings.max_frames)
    held_out, count = dataset.held_out(), len(dataset.action_numbers)
    made: list[Representation] = []
    failures: list[NoSurvey] = []
    for strategy in Initializer(cache.small, cache.actions, cache.changes, count).strategies():
        try:
            codec, odometry, notes = _fit(cache, strategy(), settings, False, device)
        except NoSurvey as failure:
            failures.append(failure)
            continue
        except (np.linalg.LinAlgError, ArpackError):
            failures.append(NoSurvey("the equations for the poses have no solution"))
            continue
        notes |= validate(codec, held_out)
        made.append(Representation(codec, odometry, "motion", {"survey": notes}))
        if notes["holds"] or not held_out:
            break
    if not made:
        raise failures[0]
    return max(
        made, key=lambda each: [each.notes["survey"].get(k, 0) for k in ("holds", "explained")]
    )


def train_oracle(
    dataset: TrainingSet, settings: SurveySettings, device: torch.device
) -> Representation:
    if not dataset.has_poses:
        raise InputError(
            dataset.path, "the oracle needs true poses", "Add them, or choose --method survey."
        )
    cache = read_frames(dataset, settings.max_frames)
    assert cache.poses is not None
    found = true_poses(cache, cache.poses, len(dataset.action_numbers))
    codec, odometry, notes = _fit(cache, found, settings, True, device)
    return Representation(codec, odometry, "motion", {"oracle": notes})


def _fit(
    cache: FrameCache, found: Discovery, settings: SurveySettings, known: bool, device: torch.device
) -> tuple[PoseCodec, list[Trajectory], dict[str, Any]]:
    reconstruction = _fit_reconstruction(cache, found, settings, known, device)
    cache, odometry, keyframes = (
        reconstruction.cache,
        reconstruction.odometry,
        reconstruction.keyframes(1000),
    )
    errors = reconstruction.errors(keyframes).mean(1).cpu().numpy()
    views = np.flatnonzero(reconstruction.usable() & odometry.fresh)
    views = views[:: -(-len(views) // settings.views)]
    spec = PoseSpec(
        size=reconstruction.scene.size,
        actions=odometry.action_count,
        scene=settings.shape,
        volume_levels=reconstruction.scene.volume.levels if reconstruction.scene.volume else 0,
        views=len(views),
        stillness=found.stillness,
        match_noise=found.match_noise,
        depth=reconstruction.depth(),
        usual_error=float(np.median(errors)) + 1e-6,
        usual_share=float(np.median(errors / (contrast(cache.frames[keyframes]) + 1e-3))),
    )
    codec = PoseCodec(spec) if reconstruction.motion is None else MomentumCodec(spec)
    codec.scene, codec.features = reconstruction.scene, found.features
    if reconstruction.motion is not None:
        contact_model = (
            reconstruction.motion.gains.to_array(),
            reconstruction.motion.retention,
            np.array(reconstruction.body),
        )
        for name, values in zip(("pushes", "carry", "body"), contact_model, strict=True):
            codec.get_buffer(name).copy_(torch.from_numpy(values))
    codec.motions.copy_(torch.from_numpy(reconstruction.motions.to_array()))
    codec.view_features.copy_(found.features(cache.small[views]))
    codec.view_poses.copy_(torch.from_numpy(reconstruction.poses.take(views).to_array()))

    cuts = odometry.starts[1:]
    segments = zip(
        np.split(reconstruction.poses.latents(), cuts),
        np.split(odometry.actions, cuts),
        strict=True,
    )
    trajectories = [
        (latents, actions[1:])
        for (latents, actions), placed in zip(segments, reconstruction.placed, strict=True)
        if placed
    ]
    notes = {
        "momentum": reconstruction.motion is not None,
        "placed": float(reconstruction.usable().mean()),
        "motions": [
            {"ahead": ahead, "left": left, "turn_degrees": float(np.degrees(turn))}
            for ahead, left, turn in reconstruction.motions.to_array().round(7).tolist()
        ],
        "field_of_view_degrees": round(reconstruction.scene.camera.field_of_view(), 2),
        "decoder_mse": float(errors.mean()),
    }
    return codec.to(device).eval(), trajectories, notes


def _fit_reconstruction(
    cache: FrameCache, found: Discovery, settings: SurveySettings, known: bool, device: torch.device
) -> Reconstruction:
    if found.motion is None or known:
        reconstruction = Reconstruction(cache, found, settings.shape, device)
        fit_scene(reconstruction, settings, known)
        if found.motion is not None:
            measure_body(reconstruction)
        return reconstruction
    count = len(found.placed)
    segments = evenly(count, max(1, count * settings.tracking.frames // len(found.odometry)))
    chosen = np.isin(found.odometry.segment, segments)
    odometry = Odometry(
        found.odometry.actions[chosen], found.odometry.moved[chosen], found.odometry.action_count
    )
    found = replace(
        found, odometry=odometry, poses=found.poses.take(chosen), placed=found.placed[segments]
    )
    reconstruction = Reconstruction(cache.part(chosen), found, settings.shape, device)
    track(reconstruction, settings, settings.tracking)
    return reconstruction
