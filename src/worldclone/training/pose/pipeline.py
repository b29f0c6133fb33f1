"""The methods `survey` and `oracle`."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt
from scipy.sparse.linalg import ArpackError

from worldclone.data.errors import InputError
from worldclone.survey.codec import PoseCodec, PoseSpec
from worldclone.survey.geometry.odometry import Walks
from worldclone.survey.initialization.ground_truth import true_poses
from worldclone.survey.initialization.initializer import Discovery, NoSurvey, Surveyor
from worldclone.survey.localization.hypotheses import contrast
from worldclone.survey.mapping.bundle import measure_body
from worldclone.survey.mapping.reconstruction import Draft
from worldclone.survey.momentum_codec import MomentumCodec
from worldclone.training.data.dataset import TrainingSet
from worldclone.training.data.sampler import Trajectory
from worldclone.training.pose.contacts import ContactTraining
from worldclone.training.pose.frames import Footage, evenly, read_footage
from worldclone.training.pose.inertial_schedule import Tracking, track
from worldclone.training.pose.scene import SceneTraining, fit_scene
from worldclone.training.pose.validation import judge
from worldclone.training.representation import Representation


class SurveySettings(SceneTraining):
    """For `survey`, `oracle` and `auto`."""

    max_frames: PositiveInt
    """Of more, an evenly spread sample of legs is used."""
    views: PositiveInt
    """The most views that the encoder keeps."""
    tracking: Tracking
    contacts: ContactTraining


def train_survey(
    dataset: TrainingSet, settings: SurveySettings, device: torch.device
) -> Representation:
    """Raises `NoSurvey` if no map can be made. `notes["survey"]["holds"]` says if it is right."""
    footage = read_footage(dataset, settings.max_frames)
    held_out, count = dataset.held_out(), len(dataset.action_numbers)
    made: list[Representation] = []
    refusals: list[NoSurvey] = []
    for route in Surveyor(footage.small, footage.actions, footage.changes, count).routes():
        try:
            codec, walks, notes = _fit(footage, route(), settings, False, device)
        except NoSurvey as refusal:
            refusals.append(refusal)
            continue
        except (np.linalg.LinAlgError, ArpackError):
            refusals.append(NoSurvey("the equations for the poses have no solution"))
            continue
        notes |= judge(codec, held_out)
        made.append(Representation(codec, walks, "motion", {"survey": notes}))
        if notes["holds"] or not held_out:
            break
    if not made:
        raise refusals[0]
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
    footage = read_footage(dataset, settings.max_frames)
    assert footage.poses is not None
    found = true_poses(footage, footage.poses, len(dataset.action_numbers))
    codec, walks, notes = _fit(footage, found, settings, True, device)
    return Representation(codec, walks, "motion", {"oracle": notes})


def _fit(
    footage: Footage, found: Discovery, settings: SurveySettings, known: bool, device: torch.device
) -> tuple[PoseCodec, list[Trajectory], dict[str, Any]]:
    draft = _fit_draft(footage, found, settings, known, device)
    footage, walks, slots = draft.footage, draft.walks, draft.slots(1000)
    errors = draft.errors(slots).mean(1).cpu().numpy()
    views = np.flatnonzero(draft.usable() & walks.fresh)
    views = views[:: -(-len(views) // settings.views)]
    spec = PoseSpec(
        size=draft.scene.size,
        actions=walks.action_count,
        scene=settings.shape,
        volume_levels=draft.scene.volume.levels if draft.scene.volume else 0,
        views=len(views),
        stillness=found.stillness,
        match_noise=found.match_noise,
        depth=draft.depth(),
        usual_error=float(np.median(errors)) + 1e-6,
        usual_share=float(np.median(errors / (contrast(footage.frames[slots]) + 1e-3))),
    )
    codec = PoseCodec(spec) if draft.inertia is None else MomentumCodec(spec)
    codec.scene, codec.features = draft.scene, found.features
    if draft.inertia is not None:
        physics = draft.inertia.pushes.table(), draft.inertia.carry, np.array(draft.body)
        for name, values in zip(("pushes", "carry", "body"), physics, strict=True):
            codec.get_buffer(name).copy_(torch.from_numpy(values))
    codec.motions.copy_(torch.from_numpy(draft.motions.table()))
    codec.view_features.copy_(found.features(footage.small[views]))
    codec.view_poses.copy_(torch.from_numpy(draft.poses.at(views).table()))

    cuts = walks.starts[1:]
    legs = zip(np.split(draft.poses.latents(), cuts), np.split(walks.actions, cuts), strict=True)
    trajectories = [
        (latents, actions[1:])
        for (latents, actions), placed in zip(legs, draft.placed, strict=True)
        if placed
    ]
    notes = {
        "momentum": draft.inertia is not None,
        "placed": float(draft.usable().mean()),
        "motions": [
            {"ahead": ahead, "left": left, "turn_degrees": float(np.degrees(turn))}
            for ahead, left, turn in draft.motions.table().round(7).tolist()
        ],
        "field_of_view_degrees": round(draft.scene.camera.field_of_view(), 2),
        "decoder_mse": float(errors.mean()),
    }
    return codec.to(device).eval(), trajectories, notes


def _fit_draft(
    footage: Footage, found: Discovery, settings: SurveySettings, known: bool, device: torch.device
) -> Draft:
    if found.inertia is None or known:
        draft = Draft(footage, found, settings.shape, device)
        fit_scene(draft, settings, known)
        if found.inertia is not None:
            measure_body(draft)
        return draft
    count = len(found.placed)
    legs = evenly(count, max(1, count * settings.tracking.frames // len(found.walks)))
    chosen = np.isin(found.walks.leg, legs)
    walks = Walks(found.walks.actions[chosen], found.walks.moved[chosen], found.walks.action_count)
    found = replace(found, walks=walks, poses=found.poses.at(chosen), placed=found.placed[legs])
    draft = Draft(footage.part(chosen), found, settings.shape, device)
    track(draft, settings, settings.tracking)
    return draft
