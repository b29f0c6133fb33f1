"""One round of SGD on the wall renderer's weights, and through it on rigid segments."""

from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from worldclone.models.parts import Config
from worldclone.models.scene.decoder import SceneShape, rows_of
from worldclone.survey.mapping.segment_poses import SegmentPoses, fit_starts
from worldclone.survey.mapping.walls.geometry import pose_tensor, walls_of
from worldclone.survey.motion.rigid import RigidMotionModel
from worldclone.survey.reconstruction import Reconstruction
from worldclone.training.engine.loop import Schedule, fit

ROBUST_ERROR = 0.2
"""Beyond this, an error counts linearly: on a scale of -1 to 1."""
HIDDEN_WEIGHT = 0.03
"""Of the error behind an overlay. Each row has a colour of its own, which shows at a soft edge."""


class Phase(IntEnum):
    FLAT, TEXTURED = range(2)


TITLES = "walls and camera", "textures"
# Learning rates in each phase, by the start of the parameter's name.
# Lengths are in map units, but the camera's offset and the poses are in steps.
RATES = {
    "camera.offset": (0.02, 5e-4),
    "camera": (3e-3, 6e-5),
    "log_heights": (0.03, 2e-4),
    "row_colours": (0.03, 6e-3),
    "walls.retreat": (1e-3, 0),
    "walls.corners": (6e-4, 3e-5),
    "wall_codes": (0.05, 0.01),
    "codes": (0.03, 0.01),
    "shader": (8e-3, 4e-3),
    "textures": (0, 0.02),
    "planes": (0, 0.02),
    "plane_gains": (0, 6e-3),
    "veil.density": (0, 0.03),
    "veil.codes": (0, 0.03),
    "veil.network": (0, 5e-3),
}
POSE_RATES = {"segments": (0.012, 8e-4), "shared": (0.004, 1e-4), "zoom": (0, 0)}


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


class SceneTraining(Config):
    shape: SceneShape = SceneShape()
    flat: Stage
    textured: Stage


def train_round(
    recon: Reconstruction,
    stage: Stage,
    index: int,
    phase: Phase,
    moving: bool,
    importance: Tensor | None = None,
) -> None:
    """One run of the training loop, in which the poses are `moving` or not."""
    scene, odometry, keyframes = (
        walls_of(recon),
        recon.odometry,
        recon.keyframes(),
    )
    chances = (torch.ones(len(keyframes)) if importance is None else importance).double().cumsum(0)
    detailed, rate = phase != Phase.FLAT, stage.schedule.learning_rate * stage.fading**index
    groups = _groups(scene.named_parameters(), RATES, phase, rate)
    model = nn.ModuleDict({"scene": scene})
    weights = recon.clear_pixels().float().clamp(min=HIDDEN_WEIGHT)
    if moving:
        motions, depth = recon.motion.steady(), recon.depth()
        starts = fit_starts(odometry, odometry.dead_reckon(motions), recon.poses, depth)
        tie = detailed and index > 0
        corrections = SegmentPoses(odometry, starts, motions, depth, tie)
        model["poses"] = corrections.to(recon.device)
        groups += _groups(corrections.named_parameters(), POSE_RATES, phase, rate)

    def loss_at(step: int) -> Tensor:
        chosen = keyframes[torch.searchsorted(chances, torch.rand(stage.frames) * chances[-1])]
        phases = torch.rand(min(stage.rows, scene.size[0]))
        view = scene.view(rows_of(scene.size[0], stage.rows, phases).to(recon.device))
        frames = torch.from_numpy(recon.frames_in(chosen)).to(recon.device)
        picture = scene(
            corrections(frames) if moving else pose_tensor(recon, chosen), view, detailed
        )
        pixels = recon.cache.frames[chosen[:, None].to(recon.device), view.rows]
        target = pixels.permute(3, 1, 0, 2).contiguous() / 127.5 - 1
        if recon.cache.overlay is not None:
            picture = torch.lerp(target, picture, weights[view.rows, None])
        return F.smooth_l1_loss(picture, target, beta=ROBUST_ERROR)

    steps = round(stage.schedule.steps * stage.growth**index)
    name = f"{TITLES[phase]} {index + 1}/{stage.rounds}"
    fit(name, model, loss_at, stage.schedule.model_copy(update={"steps": steps}), groups)
    if moving:
        starts, motions = corrections.result()
        recon.motion = RigidMotionModel(motions)
        recon.poses = starts.take(odometry.segment).compose(odometry.dead_reckon(motions))


def _groups(
    parameters: Iterable[tuple[str, nn.Parameter]],
    rates: Mapping[str, tuple[float, float]],
    phase: int,
    factor: float,
) -> list[dict[str, Any]]:
    members: dict[str, list[nn.Parameter]] = {}
    for name, parameter in parameters:
        members.setdefault(next(key for key in rates if name.startswith(key)), []).append(parameter)
    # A texel's gradient is minute, and Adam's usual epsilon would swallow it.
    return [
        {"params": own, "lr": rates[key][phase] * factor, "eps": 1e-10}
        for key, own in members.items()
        if rates[key][phase]
    ]
