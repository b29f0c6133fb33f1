"""The dynamics `motion`: the codec's motion model, and the obstacles that the agent met."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from scipy.ndimage import distance_transform_edt

from worldclone import progress
from worldclone.data.episode import Floats
from worldclone.models.momentum import MomentumDynamics, MomentumSpec
from worldclone.models.motion import (
    CHART_PATH_POINTS,
    PLANAR,
    VISIT_CELLS,
    MapDynamics,
    MotionDynamics,
    MotionSpec,
)
from worldclone.survey.codec import PoseCodec
from worldclone.survey.collision.posterior import mean_clearance
from worldclone.survey.collision.sdf import (
    DEPTH,
    LEAST_IMPACT,
    TRAVEL,
    fit_sdf,
    pushed_back,
    signed_distance,
)
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.polygons import as_area
from worldclone.survey.geometry.se2 import SE2
from worldclone.survey.localization.hypotheses import COARSE
from worldclone.survey.momentum_codec import MomentumCodec
from worldclone.survey.motion.contact_factors import BodyParams
from worldclone.survey.photometric.linearize import CLEAR_VIEW
from worldclone.training.data.sampler import Trajectory
from worldclone.training.pose.contacts import ContactTraining, Stretches, fit_contacts

CHECKS = (1, 2, 3, 6)
"""Some worlds test where a step ends, and others also points on the way there."""
JUDGED_CLIPS, JUDGED_STEPS = 4000, 8
CLEARLY = 0.95
"""A share of the other error."""
BORDER = 3
"""Round the visited area, in steps."""


def train_motion(
    codec: PoseCodec,
    trajectories: list[Trajectory],
    settings: ContactTraining,
    device: torch.device,
) -> MapDynamics:
    latents = np.concatenate([latents[:, :PLANAR] for latents, _ in trajectories])
    walks = [actions for _, actions in trajectories]
    odometry = Odometry.of(walks, codec.spec.vectors or codec.spec.actions)
    reach = float(np.abs(latents[:, :2]).max() + BORDER)
    model: MapDynamics
    if isinstance(codec, MomentumCodec):
        preview = codec.scene.preview(*COARSE.pixels)
        clear = preview.view_depths(SE2.from_latents(latents).to_array()) > CLEAR_VIEW
        stretches = partial(Stretches, odometry, latents, walks, clear)
        model = _sliding(codec, odometry, latents, stretches(JUDGED_STEPS), reach)
        fit_contacts(model, stretches(settings.unroll), settings, device)
    else:
        model = _stepping(codec, odometry, latents, reach)
    model.spec = model.spec.model_copy(update={"pitch": codec.spec.pitch})
    note_visits(model, trajectories, latents[odometry.moved])
    return model


def note_visits(model: MapDynamics, trajectories: list[Trajectory], reached: Floats) -> None:
    """For its chart. `reached` are the latents after each step that was made."""
    ticks = np.linspace(-model.spec.reach, model.spec.reach, VISIT_CELLS + 1)
    model.visits.copy_(torch.from_numpy(np.histogram2d(reached[:, 1], reached[:, 0], ticks)[0]))
    gap = np.full((1, 2), np.nan)
    paths = np.concatenate([part for walk, _ in trajectories[:12] for part in (walk[:, :2], gap)])
    model.paths[: len(paths)] = torch.from_numpy(paths[:CHART_PATH_POINTS])


def _stepping(
    codec: PoseCodec, odometry: Odometry, latents: Floats, reach: float
) -> MotionDynamics:
    """Walls stand between the steps that moved and those that did not."""
    steps = np.flatnonzero(odometry.moved)
    before, after, actions = latents[steps - 1], latents[steps], odometry.actions[steps]
    motions = SE2.from_array(codec.motions.cpu().numpy())
    strides = (before[:, 2] + 1j * before[:, 3]) * motions.position[actions]
    aimed = before[:, :2] + np.column_stack([strides.real, strides.imag])
    travels, moved = np.abs(strides) > TRAVEL, (before != after).any(1)
    field = _sdf(mean_clearance, latents[:, :2], aimed[travels & ~moved], reach)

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

    return min(map(build, CHECKS), key=mistakes)


@torch.no_grad()
def _sliding(
    codec: MomentumCodec, odometry: Odometry, latents: Floats, stretches: Stretches, reach: float
) -> MomentumDynamics:
    """Walls stand round the codec's outline or, if that predicts clearly better, where steps fell
    short. The second needs poses that are all but exact, and contacts all along each wall."""
    residuals = codec.motion().residuals(odometry, SE2.from_latents(latents))
    felt = (
        _sdf(fit_sdf, latents[:, :2], pushed_back(latents[:, :2], residuals[:, :2]), reach)
        - LEAST_IMPACT / 2
    )
    area = as_area(codec.outline())
    # A round agent rounds the jutting corners, and a square one does not.
    radius = BodyParams(*codec.body.tolist()).radius
    shrunk = (area.buffer(-radius, join_style=style) for style in ("round", "mitre"))
    seen = [signed_distance(each, reach, len(felt)) for each in shrunk]

    def build(field: Floats) -> MomentumDynamics:
        # However deep in a wall the agent finds itself, the field must slope back to open ground.
        deep = distance_transform_edt(field < 0) * (2 * reach / (len(field) - 1))
        fine = torch.from_numpy(np.where(deep > DEPTH, np.minimum(field, -deep), field))[None, None]
        # The agent is pushed out along the slope, which a finer grid would only roughen.
        cells = len(field) // 2
        model = MomentumDynamics(
            MomentumSpec(
                actions=odometry.action_count, cells=cells, reach=reach, vectors=codec.spec.vectors
            )
        )
        model.clearance.copy_(F.interpolate(fine, cells, mode="bilinear", align_corners=True)[0])
        model.pushes.copy_(codec.pushes)
        model.carry.copy_(codec.carry)
        model.lagged.copy_(codec.lagged)
        return model

    some = stretches.firsts[:: 1 + len(stretches.firsts) // JUDGED_CLIPS]
    models = [build(field) for field in (*seen, felt)]
    errors = np.array([stretches.error(model, some).item() for model in models])
    return models[np.argmin(errors / (1, 1, CLEARLY))]


def _sdf(
    fit: Callable[[Floats, Floats, float], Floats], reached: Floats, blocked: Floats, reach: float
) -> Floats:
    with progress.task("collisions", 1) as advance:
        points = (np.unique(each, axis=0).astype(np.float64) for each in (reached, blocked))
        field = fit(next(points), next(points), reach)
        advance(1)
    return field
