"""Fitting the pose decoder, and through it the poses.

First come rounds with flat colours, which are quick and pull walls, camera and legs in from far
off. After each, the walls are redrawn with as few corners as will do. Then come the textures.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from worldclone.models.parts import Config
from worldclone.models.scene.decoder import SceneDecoder, SceneShape
from worldclone.survey.adjustment import Adjustment, fit_starts
from worldclone.survey.outlines import Rings, signed_area, simplify, walked_area, wall_direction
from worldclone.survey.walks import Poses
from worldclone.training.draft import Draft
from worldclone.training.legs import drop_strays, straighten
from worldclone.training.loop import Schedule, fit

WALL_TOLERANCE = 0.008
"""In map units."""
MAP_MARGIN = 1.15
"""The map is this much wider than the walked area, to hold the walls."""
ROBUST_ERROR = 0.2
"""Beyond this, an error counts linearly: on a scale of -1 to 1."""
ATTENTION_FRAMES = 12_000
ATTENTION = (0.5, 6.0)
"""The bounds on how much more often than others a badly drawn frame is trained on."""
RESTARTS = 2
FREE_ROUNDS = 3
"""Flat rounds in which each leg follows its own gradient. Later ones solve for all at once."""

# Learning rates with flat colours and with textures, by the start of the parameter's name.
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
POSE_RATES = {"legs": (0.012, 8e-4), "shared": (0.004, 1e-4)}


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


def fit_scene(draft: Draft, settings: SceneTraining, known: bool) -> None:
    """`known` poses stay as they are, up to a rigid motion of the whole map."""
    for _ in range(RESTARTS + 1):
        placed = draft.placed.sum()
        _square_up(draft)
        _fit_flat(draft, settings.flat, known)
        # Stray legs had stretched the map and its walls, so many of them call for a new start.
        if draft.placed.sum() > 0.98 * placed:
            break
    _span_textures(draft)
    for index in range(settings.textured.rounds):
        attention = _attend_to_errors(draft, seed_veil=index == 1) if index else None
        _round(draft, settings.textured, index, True, not known, attention)
        if not known:
            drop_strays(draft, detailed=True)


def _fit_flat(draft: Draft, stage: Stage, known: bool) -> None:
    for index in range(stage.rounds):
        straightened = not known and index >= FREE_ROUNDS
        if straightened:
            straighten(draft)
        if 0 < index < max(2, stage.rounds - 1):  # the last round keeps the colours it has
            _set_walls(draft.scene, draft.scene.walls.rings())
        # The walls must follow the straightened legs, and not pull them back.
        _round(draft, stage, index, False, not (known or straightened))
        if index and not known:
            drop_strays(draft, detailed=False)


def _round(
    draft: Draft,
    stage: Stage,
    index: int,
    detailed: bool,
    moving: bool,
    attention: Tensor | None = None,
) -> None:
    """One run of the training loop, in which the poses are `moving` or not."""
    scene, walks, slots = draft.scene, draft.walks, draft.slots()
    chances = (torch.ones(len(slots)) if attention is None else attention).double().cumsum(0)
    rate = stage.schedule.learning_rate * stage.fading**index
    groups = _groups(scene.named_parameters(), RATES, detailed, rate)
    model = nn.ModuleDict({"scene": scene})
    if moving:
        starts = fit_starts(walks, walks.reckon(draft.motions), draft.poses, depth := draft.depth())
        adjustment = Adjustment(walks, starts, draft.motions, depth, tie=detailed and index > 0)
        model["poses"] = adjustment.to(draft.device)
        groups += _groups(adjustment.named_parameters(), POSE_RATES, detailed, rate)

    def loss_at(step: int) -> Tensor:
        chosen = slots[torch.searchsorted(chances, torch.rand(stage.frames) * chances[-1])]
        view = draft.view(stage.rows, torch.rand(min(stage.rows, scene.size[0])))
        frames = torch.from_numpy(draft.frames_in(chosen)).to(draft.device)
        picture = scene(adjustment(frames) if moving else draft.poses_in(chosen), view, detailed)
        return F.smooth_l1_loss(picture, draft.target(chosen, view), beta=ROBUST_ERROR)

    steps = round(stage.schedule.steps * stage.growth**index)
    name = f"{'textures' if detailed else 'walls and camera'} {index + 1}/{stage.rounds}"
    fit(name, model, loss_at, stage.schedule.model_copy(update={"steps": steps}), groups)
    if moving:
        starts, draft.motions = adjustment.result()
        draft.poses = starts.at(walks.leg).then(walks.reckon(draft.motions))


@torch.no_grad()
def _square_up(draft: Draft) -> None:
    """Centre the map, turn its walls along the axes, and stand them round the walked area."""
    turn = -wall_direction(simplify(rings := walked_area(*draft.contacts()), 0.5) or rings)
    turned = draft.poses.position[draft.usable()] * np.exp(1j * turn)
    low, high = (complex(f(turned.real), f(turned.imag)) for f in (np.min, np.max))
    draft.poses = Poses(np.array([-(low + high) / 2]), np.array([turn])).then(draft.poses)
    reach = max((high - low).real, (high - low).imag) / 2 * MAP_MARGIN + 2
    scene = draft.scene
    scene.reach.fill_(reach)
    _set_walls(scene, [ring / reach for ring in walked_area(*draft.contacts())])
    scene.walls.retreat.fill_(0.3 / reach)
    scene.log_heights.fill_(np.log(draft.depth() / reach) - 1)


@torch.no_grad()
def _set_walls(scene: SceneDecoder, rings: Rings) -> None:
    largest = max(rings, key=signed_area)
    # A ring round an obstacle that has shrunk away turns inside out.
    rings = [ring for ring in rings if ring is largest or signed_area(ring) < 0]
    tolerance = WALL_TOLERANCE
    while sum(map(len, simple := simplify(rings, tolerance))) > scene.shape.max_walls:
        tolerance *= 1.3
    scene.walls.set_rings(simple or [np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])])
    for code in (scene.wall_codes, *scene.codes):
        code.zero_()


@torch.no_grad()
def _span_textures(draft: Draft) -> None:
    """Stretch the wall texture from the ground to the top of nearly every wall."""
    scene, view = draft.scene, draft.scene.view()
    _, ahead, hits = scene.cast(draft.poses_in(draft.slots(1000)), view)
    heights = scene.shade(hits, ahead, view.optics, detailed=False)[3].exp()
    eye, top = scene.log_heights.exp()
    scene.texture_span.copy_(1.05 * torch.stack([-eye, top * heights.quantile(0.95)]))


@torch.no_grad()
def _attend_to_errors(draft: Draft, seed_veil: bool) -> Tensor:
    """How often to train on each slot. Also shows the veil where unexplained things stand."""
    scene, slots = draft.scene, draft.slots(ATTENTION_FRAMES)
    errors = draft.errors(slots)
    if seed_veil:
        view = scene.view()
        origins, ahead, hits = scene.cast(draft.poses_in(slots), view)
        columns = view.optics.columns
        right = torch.stack([ahead[:, 1], -ahead[:, 0]], 1)
        directions = ahead[:, None] + view.optics.rays[columns, None] * right[:, None]
        scene.veil.seed(origins, directions, hits.depths[:, columns], errors)
    relative = (errors.mean(1) / (errors.mean() + 1e-12)).clamp(*ATTENTION).cpu()
    return torch.from_numpy(np.interp(draft.slots().numpy(), slots.numpy(), relative.numpy()))


def _groups(
    parameters: Iterable[tuple[str, nn.Parameter]],
    rates: dict[str, tuple[float, float]],
    detailed: bool,
    factor: float,
) -> list[dict[str, Any]]:
    members: dict[str, list[nn.Parameter]] = {}
    for name, parameter in parameters:
        members.setdefault(next(key for key in rates if name.startswith(key)), []).append(parameter)
    # A texel's gradient is minute, and Adam's usual epsilon would swallow it.
    return [
        {"params": own, "lr": rates[key][detailed] * factor, "eps": 1e-10}
        for key, own in members.items()
        if rates[key][detailed]
    ]
