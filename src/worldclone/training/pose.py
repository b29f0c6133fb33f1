"""The methods `survey` and `oracle`, and the dynamics `motion`."""

from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt

from worldclone import progress
from worldclone.data.errors import InputError
from worldclone.models.motion import CHART_PATH_POINTS, VISIT_CELLS, MotionDynamics, MotionSpec
from worldclone.survey.codec import PoseCodec, PoseSpec
from worldclone.survey.collisions import fit_clearance
from worldclone.survey.discovery import Discovery, discover
from worldclone.survey.sifting import contrast
from worldclone.survey.walks import Poses
from worldclone.training.clips import Walk
from worldclone.training.corpus import Corpus
from worldclone.training.draft import Draft
from worldclone.training.footage import Footage, read_footage
from worldclone.training.latent import Representation
from worldclone.training.oracle import true_poses
from worldclone.training.scene import SceneTraining, fit_scene
from worldclone.training.verdict import judge

SWEPT_CHECKS = 6


class SurveySettings(SceneTraining):
    """For `survey`, `oracle` and `auto`."""

    max_frames: PositiveInt
    """Of more, an evenly spread sample of legs is used."""
    views: PositiveInt
    """The most views that the encoder keeps."""


def train_survey(corpus: Corpus, settings: SurveySettings, device: torch.device) -> Representation:
    """Raises `NoSurvey` if no map can be made. `notes["survey"]["holds"]` says if it is right."""
    footage = read_footage(corpus, settings.max_frames)
    found = discover(footage.small, footage.actions, footage.changes, len(corpus.action_numbers))
    codec, walks, notes = _fit(footage, found, settings, False, device)
    notes |= judge(codec, corpus.held_out(), notes["placed"])
    return Representation(codec, walks, "motion", {"survey": notes})


def train_oracle(corpus: Corpus, settings: SurveySettings, device: torch.device) -> Representation:
    if not corpus.has_poses:
        raise InputError(
            corpus.path, "the oracle needs true poses", "Add them, or choose --method survey."
        )
    footage = read_footage(corpus, settings.max_frames)
    assert footage.poses is not None
    found = true_poses(footage, footage.poses, len(corpus.action_numbers))
    codec, walks, notes = _fit(footage, found, settings, True, device)
    return Representation(codec, walks, "motion", {"oracle": notes})


def _fit(
    footage: Footage, found: Discovery, settings: SurveySettings, known: bool, device: torch.device
) -> tuple[PoseCodec, list[Walk], dict[str, Any]]:
    draft = Draft(footage, found, settings.shape, device)
    fit_scene(draft, settings, known)
    walks, slots = found.walks, draft.slots(1000)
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
    codec = PoseCodec(spec)
    codec.scene, codec.features = draft.scene, found.features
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
        "placed": float(draft.usable().mean()),
        "motions": [
            {"ahead": ahead, "left": left, "turn_degrees": float(np.degrees(turn))}
            for ahead, left, turn in draft.motions.table().round(7).tolist()
        ],
        "field_of_view_degrees": round(draft.scene.camera.field_of_view(), 2),
        "decoder_mse": float(errors.mean()),
    }
    return codec.to(device).eval(), trajectories, notes


def train_motion(codec: PoseCodec, trajectories: list[Walk]) -> MotionDynamics:
    """The codec's motions, and walls between the steps that moved and those that did not."""
    before = np.concatenate([latents[:-1] for latents, _ in trajectories])
    after = np.concatenate([latents[1:] for latents, _ in trajectories])
    actions = np.concatenate([actions for _, actions in trajectories])
    motions = Poses.of(codec.motions.cpu().numpy())
    strides = (before[:, 2] + 1j * before[:, 3]) * motions.position[actions]
    aimed = before[:, :2] + np.column_stack([strides.real, strides.imag])
    travels, moved = np.abs(strides) > 0.1, (before != after).any(1)
    reached = np.unique(np.concatenate([before[:, :2], after[:, :2]]), axis=0).astype(np.float64)
    reach = float(np.abs(reached).max() + 3)
    with progress.task("collisions", 1) as advance:
        field = fit_clearance(reached, np.unique(aimed[travels & ~moved], axis=0), reach)
        advance(1)

    def build(checks: int) -> MotionDynamics:
        spec = MotionSpec(
            actions=len(motions.heading), cells=len(field), reach=reach, checks=checks
        )
        model = MotionDynamics(spec)
        model.motions.copy_(torch.from_numpy(motions.latents()))
        model.clearance.copy_(torch.from_numpy(field))
        return model

    def mistakes(model: MotionDynamics) -> int:
        state = model.step({"latent": torch.from_numpy(before)}, torch.from_numpy(actions))
        return int((((state["latent"].numpy() != before).any(1) != moved) & travels).sum())

    # Some worlds test where a step ends, and others the whole way there.
    model = min(build(1), build(SWEPT_CHECKS), key=mistakes)
    visits, _, _ = np.histogram2d(
        after[:, 1], after[:, 0], np.linspace(-reach, reach, VISIT_CELLS + 1)
    )
    model.visits.copy_(torch.from_numpy(visits))
    gap = np.full((1, 2), np.nan)
    paths = np.concatenate([part for walk, _ in trajectories[:12] for part in (walk[:, :2], gap)])
    model.paths[: len(paths)] = torch.from_numpy(paths[:CHART_PATH_POINTS])
    return model
