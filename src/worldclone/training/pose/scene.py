"""Fitting the pose renderer, and through it the poses.

First come rounds with flat colours, which are quick and pull walls, camera and segments in from far
off. After each, the walls are redrawn with as few corners as will do. Then come the textures.
If the first round of those leaves much unexplained, a volume is tried in place of the walls.
"""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from enum import IntEnum
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from worldclone.models.parts import Config
from worldclone.models.scene.decoder import SceneShape
from worldclone.models.scene.volume import MOST_LEVELS
from worldclone.survey.mapping.reconstruction import ERROR_ROWS, Reconstruction
from worldclone.survey.mapping.segment_graph import drop_outliers, optimize_segments
from worldclone.survey.mapping.segment_poses import SegmentPoses, fit_starts
from worldclone.survey.mapping.volume import grow_volume
from worldclone.survey.mapping.walls import align_axes, set_walls, span_textures
from worldclone.training.engine.loop import Schedule, fit

ROBUST_ERROR = 0.2
"""Beyond this, an error counts linearly: on a scale of -1 to 1."""
IMPORTANCE_FRAMES = 12_000
IMPORTANCE = (0.5, 6.0)
"""The bounds on how much more often than others a badly drawn frame is trained on."""
RESTARTS = 2
FREE_ROUNDS = 3
"""Flat rounds in which each segment follows its own gradient. Later ones solve for all at once."""
TRIAL_ROUNDS, TRIAL_ERROR = 3, 0.7
"""After so many rounds, a volume must be down to this share of the walls' error."""
ROUGH_ROUNDS = 2
"""After these, a volume is sharp enough to straighten the segments by."""
VOLUME_POSE_GRAPH_FRAMES = 8000


class Phase(IntEnum):
    FLAT, TEXTURED, VOLUME = range(3)


TITLES = "walls and camera", "textures", "volume"
# Learning rates in each phase, by the start of the parameter's name.
# Lengths are in map units, but the camera's offset and the poses are in steps.
RATES = {
    "camera.offset": (0.02, 5e-4, 0.03),
    "camera": (3e-3, 6e-5, 4e-3),
    "log_heights": (0.03, 2e-4, 0.01),
    "row_colours": (0.03, 6e-3, 0.01),
    "walls.retreat": (1e-3, 0, 0),
    "walls.corners": (6e-4, 3e-5, 0),
    "wall_codes": (0.05, 0.01, 0),
    "codes": (0.03, 0.01, 0),
    "shader": (8e-3, 4e-3, 0),
    "textures": (0, 0.02, 0),
    "planes": (0, 0.02, 0.015),
    "plane_gains": (0, 6e-3, 6e-3),
    "veil.density": (0, 0.03, 0),
    "veil.codes": (0, 0.03, 0),
    "veil.network": (0, 5e-3, 0),
    "volume": (0, 0, 0.03),
}
POSE_RATES = {"segments": (0.012, 8e-4, 0.08), "shared": (0.004, 1e-4, 0.02), "zoom": (0, 0, 0.08)}
GRIDS = {"volume", "planes"}
"""Beside a volume these keep their rates, since each round brings them new detail to learn."""


class Stage(Config):
    rounds: PositiveInt
    frames: PositiveInt
    rows: PositiveInt
    """The pixel rows of each frame that a step draws."""
    schedule: Schedule
    """Of the first round. Its learning rate multiplies each parameter's own."""
    growth: float = Field(1.0, ge=1)
    fading: PositiveFloat = 1.0
    """Each round's steps and learning rate, as multiples of the last one's."""


class VolumeStage(Stage):
    rounds: int = Field(ge=1, le=MOST_LEVELS)
    """Each adds a level."""
    above: PositiveFloat
    """It is tried if the walls leave more than this share of the frames' variance unexplained."""


class SceneTraining(Config):
    shape: SceneShape = SceneShape()
    flat: Stage
    textured: Stage
    volume: VolumeStage


def fit_scene(reconstruction: Reconstruction, settings: SceneTraining, known: bool) -> None:
    """`known` poses stay as they are, up to a rigid motion of the whole map."""
    for _ in range(RESTARTS + 1):
        placed = reconstruction.placed.sum()
        align_axes(reconstruction)
        _fit_flat(reconstruction, settings.flat, known)
        # Outliers had stretched the map and its walls, so many of them call for a new start.
        if reconstruction.placed.sum() > 0.98 * placed:
            break
    span_textures(reconstruction)
    fit_textures(reconstruction, settings, known)


def fit_textures(reconstruction: Reconstruction, settings: SceneTraining, known: bool) -> None:
    for index in range(settings.textured.rounds):
        importance = _importance(reconstruction, seed_veil=index == 1) if index else None
        train_round(reconstruction, settings.textured, index, Phase.TEXTURED, not known, importance)
        if index == 0 and _fit_volume(reconstruction, settings.volume, known):
            return
        if not known:
            drop_outliers(reconstruction, detailed=True)


def _fit_flat(reconstruction: Reconstruction, stage: Stage, known: bool) -> None:
    for index in range(stage.rounds):
        optimized = not known and index >= FREE_ROUNDS
        if optimized:
            optimize_segments(reconstruction)
        if 0 < index < max(2, stage.rounds - 1):  # the last round keeps the colours it has
            set_walls(reconstruction.scene, reconstruction.scene.walls.rings())
        # The walls must follow the straightened segments, and not pull them back.
        train_round(reconstruction, stage, index, Phase.FLAT, not (known or optimized))
        if index and not known:
            drop_outliers(reconstruction, detailed=False)


def _fit_volume(reconstruction: Reconstruction, stage: VolumeStage, known: bool) -> bool:
    """Whether a volume was called for and did better. If not, the draft is as it was."""
    keyframes = reconstruction.keyframes(1000)
    walls_error = reconstruction.errors(keyframes).mean()
    if (
        walls_error
        <= stage.above
        * reconstruction.target(keyframes, reconstruction.view(ERROR_ROWS)).var(2).mean()
    ):
        return False
    before = deepcopy(reconstruction.scene), reconstruction.poses, reconstruction.motions
    for index in range(stage.rounds):
        if not known and index >= ROUGH_ROUNDS:
            optimize_segments(reconstruction, VOLUME_POSE_GRAPH_FRAMES)
        grow_volume(reconstruction)
        train_round(reconstruction, stage, index, Phase.VOLUME, not known)
        judged = index + 1 == min(TRIAL_ROUNDS, stage.rounds)
        if judged and reconstruction.errors(keyframes).mean() > TRIAL_ERROR * walls_error:
            reconstruction.scene, reconstruction.poses, reconstruction.motions = before
            return False
    if not known:
        drop_outliers(reconstruction, detailed=True)
    return True


def train_round(
    reconstruction: Reconstruction,
    stage: Stage,
    index: int,
    phase: Phase,
    moving: bool,
    importance: Tensor | None = None,
) -> None:
    """One run of the training loop, in which the poses are `moving` or not."""
    scene, odometry, keyframes = (
        reconstruction.scene,
        reconstruction.odometry,
        reconstruction.keyframes(),
    )
    chances = (torch.ones(len(keyframes)) if importance is None else importance).double().cumsum(0)
    detailed, rate, fading = phase != Phase.FLAT, stage.schedule.learning_rate, stage.fading**index
    groups = _groups(scene.named_parameters(), RATES, phase, rate, fading)
    model = nn.ModuleDict({"scene": scene})
    if moving:
        starts = fit_starts(
            odometry,
            odometry.dead_reckon(reconstruction.motions),
            reconstruction.poses,
            depth := reconstruction.depth(),
        )
        tie = detailed and index > (ROUGH_ROUNDS if phase == Phase.VOLUME else 0)
        corrections = SegmentPoses(odometry, starts, reconstruction.motions, depth, tie)
        model["poses"] = corrections.to(reconstruction.device)
        groups += _groups(corrections.named_parameters(), POSE_RATES, phase, rate, fading)

    def loss_at(step: int) -> Tensor:
        chosen = keyframes[torch.searchsorted(chances, torch.rand(stage.frames) * chances[-1])]
        view = reconstruction.view(stage.rows, torch.rand(min(stage.rows, scene.size[0])))
        frames = torch.from_numpy(reconstruction.frames_in(chosen)).to(reconstruction.device)
        picture = scene(
            corrections(frames) if moving else reconstruction.poses_in(chosen), view, detailed
        )
        return F.smooth_l1_loss(picture, reconstruction.target(chosen, view), beta=ROBUST_ERROR)

    steps = round(stage.schedule.steps * stage.growth**index)
    name = f"{TITLES[phase]} {index + 1}/{stage.rounds}"
    fit(name, model, loss_at, stage.schedule.model_copy(update={"steps": steps}), groups)
    if moving:
        starts, reconstruction.motions = corrections.result()
        reconstruction.poses = starts.take(odometry.segment).compose(
            odometry.dead_reckon(reconstruction.motions)
        )
        scene.reach.div_(corrections.scale())


@torch.no_grad()
def _importance(reconstruction: Reconstruction, seed_veil: bool) -> Tensor:
    """How often to train on each slot. Also shows the veil where unexplained things stand."""
    scene, keyframes = reconstruction.scene, reconstruction.keyframes(IMPORTANCE_FRAMES)
    errors = reconstruction.errors(keyframes)
    if seed_veil:
        view = scene.view()
        origins, ahead, hits = scene.cast(reconstruction.poses_in(keyframes), view)
        scene.veil.seed(origins, *view.optics.sights(ahead, hits.depths), errors)
    relative = (errors.mean(1) / (errors.mean() + 1e-12)).clamp(*IMPORTANCE).cpu()
    return torch.from_numpy(
        np.interp(reconstruction.keyframes().numpy(), keyframes.numpy(), relative.numpy())
    )


def _groups(
    parameters: Iterable[tuple[str, nn.Parameter]],
    rates: Mapping[str, tuple[float, float, float]],
    phase: int,
    factor: float,
    fading: float = 1.0,
) -> list[dict[str, Any]]:
    members: dict[str, list[nn.Parameter]] = {}
    for name, parameter in parameters:
        members.setdefault(next(key for key in rates if name.startswith(key)), []).append(parameter)
    fadings = {key: 1 if phase == Phase.VOLUME and key in GRIDS else fading for key in members}
    # A texel's gradient is minute, and Adam's usual epsilon would swallow it.
    return [
        {"params": own, "lr": rates[key][phase] * (factor * fadings[key]), "eps": 1e-10}
        for key, own in members.items()
        if rates[key][phase]
    ]
