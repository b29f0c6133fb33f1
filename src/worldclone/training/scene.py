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

from worldclone.data.episode import Floats
from worldclone.models.parts import Config
from worldclone.models.scene.decoder import SceneDecoder, SceneShape, rows_of
from worldclone.survey.adjustment import Adjustment, fit_starts
from worldclone.survey.discovery import Discovery
from worldclone.survey.graph import relax
from worldclone.survey.outlines import Rings, signed_area, simplify, walked_area, wall_direction
from worldclone.survey.polishing import SIMPLEX, normal_equations
from worldclone.survey.walks import Mask, Poses
from worldclone.training.footage import Footage
from worldclone.training.loop import Schedule, fit

WALL_TOLERANCE = 0.008
"""In map units."""
MAP_MARGIN = 1.15
"""The map is this much wider than the walked area, to hold the walls."""
ROBUST_ERROR = 0.2
"""Beyond this, an error counts linearly: on a scale of -1 to 1."""
ERROR_SAMPLES = 32
"""The frames by which a leg is judged."""
ATTENTION_FRAMES = 12_000
ATTENTION = (0.5, 6.0)
RESTARTS = 2
FREE_ROUNDS = 3
STRAIGHTENING_FRAMES = 24_000
STRAY = 2.5
"""A leg is dropped if its error is this many times that of other legs in the same places."""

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


class SceneFit:
    """A decoder, and the poses that it is being fitted to."""

    def __init__(
        self,
        footage: Footage,
        found: Discovery,
        shape: SceneShape,
        known: bool,
        device: torch.device,
    ) -> None:
        """`known` poses stay as they are, up to a rigid motion of the whole map."""
        self.footage, self.walks, self.known, self.device = footage, found.walks, known, device
        self.placed, self.motions, self.poses = found.placed.copy(), found.motions, found.poses
        self.scene = SceneDecoder((footage.frames.shape[1], footage.frames.shape[2]), shape)
        self.scene.to(device)
        self.attention = torch.ones(len(footage.kept), dtype=torch.float64)
        with torch.no_grad():
            self.scene.camera.log_spread.fill_(np.log(found.spread))
            self.scene.camera.yaw.fill_(found.yaw)

    def run(self, settings: SceneTraining) -> None:
        for _ in range(RESTARTS + 1):
            placed = self.placed.sum()
            self._square_up()
            self._fit_flat(settings.flat)
            # Stray legs had stretched the map and its walls, so many of them call for a new start.
            if self.placed.sum() > 0.98 * placed:
                break
        self._span_textures()
        for index in range(settings.textured.rounds):
            if index:
                self._attend_to_errors(first=index == 1)
            self._round(settings.textured, index, detailed=True, moving=not self.known)
            self._drop_strays(detailed=True)

    def _fit_flat(self, stage: Stage) -> None:
        for index in range(stage.rounds):
            straightened = not self.known and index >= FREE_ROUNDS
            if straightened:
                self._straighten()
            if 0 < index < stage.rounds - 1 or index == 1:
                self._set_walls(self.scene.walls.rings())
            # The walls must follow the straightened legs, and not pull them back.
            self._round(stage, index, detailed=False, moving=not (self.known or straightened))
            if index:
                self._drop_strays(detailed=False)

    def usable(self) -> Mask:
        """(N,) the frames of the legs that are on the map."""
        return self.placed[self.walks.leg]

    def contacts(self) -> tuple[Floats, Floats]:
        """The positions (n, 2) that were reached, and those that refused a step."""
        walks, usable = self.walks, self.usable()
        aimed = self.poses.then(self.motions.at(walks.actions))
        refused = usable & ~walks.fresh & (np.abs(self.motions.position)[walks.actions] > 0.1)
        reached = self.poses.table()[usable & walks.fresh, :2]
        return _unique(reached), _unique(aimed.table()[refused, :2])

    def errors(self, slots: Tensor, detailed: bool = True) -> Floats:
        """(n,) the mean squared error of some of the kept frames, over a sample of rows."""
        return self._column_errors(slots, detailed).mean(1).cpu().numpy()

    def slots(self) -> Tensor:
        """The kept frames that there is anything to learn from."""
        return torch.from_numpy(
            np.flatnonzero((self.usable() & self.walks.fresh)[self.footage.kept])
        )

    @torch.no_grad()
    def _square_up(self) -> None:
        """Centre the map, turn its walls along the axes, and stand them round the walked area."""
        turn = -wall_direction(simplify(rings := walked_area(*self.contacts()), 0.5) or rings)
        turned = self.poses.position[self.usable()] * np.exp(1j * turn)
        low, high = (complex(f(turned.real), f(turned.imag)) for f in (np.min, np.max))
        self.poses = Poses(np.array([-(low + high) / 2]), np.array([turn])).then(self.poses)
        reach = max((high - low).real, (high - low).imag) / 2 * MAP_MARGIN + 2
        self.scene.reach.fill_(reach)
        self._set_walls([ring / reach for ring in walked_area(*self.contacts())])
        self.scene.walls.retreat.fill_(0.3 / reach)
        self.scene.log_heights.fill_(np.log(self._measure_depth() / reach) - 1)

    @torch.no_grad()
    def _measure_depth(self) -> float:
        poses = self.poses.at(self.usable())
        poses = self._tensor(poses.at(slice(None, None, 1 + len(poses.heading) // 1000)))
        _, _, hits = self.scene.cast(poses, self.scene.view())
        self.depth = max(1.0, float(hits.depths.median() * self.scene.reach))
        return self.depth

    @torch.no_grad()
    def _set_walls(self, rings: Rings) -> None:
        largest = max(rings, key=signed_area)
        # A ring round an obstacle that has shrunk away turns inside out.
        rings = [ring for ring in rings if ring is largest or signed_area(ring) < 0]
        tolerance = WALL_TOLERANCE
        while sum(map(len, simple := simplify(rings, tolerance))) > self.scene.shape.max_walls:
            tolerance *= 1.3
        self.scene.walls.set_rings(simple or [np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])])
        for code in (self.scene.wall_codes, *self.scene.codes):
            code.zero_()

    @torch.no_grad()
    def _span_textures(self) -> None:
        scene, view = self.scene, self.scene.view()
        slots = self.slots()
        _, ahead, hits = scene.cast(self._poses(slots[:: 1 + len(slots) // 1000]), view)
        heights = scene.shade(hits, ahead, view.optics, detailed=False)[3].exp()
        eye, top = scene.log_heights.exp()
        scene.texture_span.copy_(1.05 * torch.stack([-eye, top * heights.quantile(0.95)]))

    def _round(self, stage: Stage, index: int, detailed: bool, moving: bool) -> None:
        scene, walks, slots = self.scene, self.walks, self.slots()
        kept = torch.from_numpy(self.footage.kept)
        chances = self.attention[slots].cumsum(0)
        rate = stage.schedule.learning_rate * stage.fading**index
        steps = round(stage.schedule.steps * stage.growth**index)
        schedule = stage.schedule.model_copy(update={"steps": steps})
        groups = _groups(scene.named_parameters(), RATES, detailed, rate)
        model = nn.ModuleDict({"scene": scene})
        depth = self._measure_depth()
        if not moving:
            poses_of = self._tensor(self.poses).__getitem__
        else:
            starts = fit_starts(walks, walks.reckon(self.motions), self.poses, depth)
            tie = detailed and index > 0
            adjustment = Adjustment(walks, starts, self.motions, depth, tie).to(self.device)
            poses_of = model["poses"] = adjustment
            groups += _groups(adjustment.named_parameters(), POSE_RATES, detailed, rate)

        def loss_at(step: int) -> Tensor:
            chosen = slots[torch.searchsorted(chances, torch.rand(stage.frames) * chances[-1])]
            count = min(stage.rows, scene.size[0])
            view = scene.view(rows_of(scene.size[0], count, torch.rand(count)).to(self.device))
            picture = scene(poses_of(kept[chosen].to(self.device)), view, detailed)
            return F.smooth_l1_loss(picture, self._target(chosen, view.rows), beta=ROBUST_ERROR)

        name = "textures" if detailed else "walls and camera"
        fit(f"{name} {index + 1}/{stage.rounds}", model, loss_at, schedule, groups)
        if moving:
            starts, self.motions = adjustment.result()
            self.poses = starts.at(walks.leg).then(walks.reckon(self.motions))

    @torch.no_grad()
    def _straighten(self) -> None:
        """Move all legs at once. Each region of the decoder may itself be out by a rigid motion,
        so only the differences between legs within a region count."""
        slots = self.slots()
        slots = slots[:: 1 + len(slots) // STRAIGHTENING_FRAMES]
        frames = self.footage.kept[slots.numpy()]
        poses, legs = self.poses.at(frames), self.walks.leg[frames]
        view = self.scene.view(rows_of(self.scene.size[0], 8).to(self.device))
        probe = np.array([0.012 * self.depth, 0.012 * self.depth, 0.012])
        around = torch.from_numpy(SIMPLEX * probe).float().to(self.device)
        systems = []
        for part, own in zip(self._tensor(poses).split(64), slots.split(64), strict=True):
            drawn = self.scene((around[:, None] + part).flatten(0, 1), view, detailed=False)
            gaps = drawn.unflatten(2, (4, -1)) - self._target(own, view.rows)[:, :, None]
            gaps = gaps.permute(3, 2, 0, 1, 4).flatten(2)
            gap, slopes = gaps.mean(1), torch.from_numpy(SIMPLEX.T).to(gaps) @ gaps
            doubt = slopes.square().mean((1, 2))[:, None]
            systems.append(normal_equations(gap[:, None], slopes, doubt[..., None]))
        information, pulls = (np.concatenate(part) for part in zip(*systems, strict=True))
        side = float(self.scene.reach) / 4
        cells = np.floor(poses.table() / (side, side, np.pi / 2)) @ (1e4, 1e2, 1)
        regions = np.unique(cells, return_inverse=True)[1] + len(self.placed)
        bodies = np.column_stack([legs, regions])
        information = information / probe / probe[:, None]
        change, _ = relax(bodies, poses.position, information, pulls / probe, regions.max() + 1)
        self.poses = change.at(self.walks.leg).then(self.poses)

    def _drop_strays(self, detailed: bool) -> None:
        """Drop the legs that the decoder draws much worse than others: misplaced or torn ones."""
        if self.known:
            return
        slots = self.slots()
        slots = slots[:: 1 + len(slots) // (ERROR_SAMPLES * self.placed.sum())]
        logs = np.log(self.errors(slots, detailed) + 1e-6)
        legs = self.walks.leg[self.footage.kept[slots.numpy()]]
        counts = np.bincount(legs, minlength=len(self.placed))
        scores = np.bincount(legs, logs, len(counts)) / counts.clip(min=1)
        self.placed &= (scores < np.median(scores[counts > 0]) + np.log(STRAY)) | (counts == 0)

    @torch.no_grad()
    def _column_errors(self, slots: Tensor, detailed: bool) -> Tensor:
        view = self.scene.view(rows_of(self.scene.size[0], 16).to(self.device))
        gaps = (
            self.scene(self._poses(part), view, detailed) - self._target(part, view.rows)
            for part in slots.split(64)
        )
        return torch.cat([gap.square().mean((0, 1)) for gap in gaps])

    @torch.no_grad()
    def _attend_to_errors(self, first: bool) -> None:
        """Draw badly drawn frames more often, and show the veil where unexplained things stand."""
        slots = self.slots()
        slots = slots[:: 1 + len(slots) // ATTENTION_FRAMES]
        errors = self._column_errors(slots, detailed=True)
        relative = (errors.mean(1) / errors.mean()).clamp(*ATTENTION).cpu()
        self.attention = torch.from_numpy(
            np.interp(np.arange(len(self.attention)), slots, relative)
        )
        if first:
            view = self.scene.view()
            origins, ahead, hits = self.scene.cast(self._poses(slots), view)
            rays, columns = view.optics.rays, view.optics.columns
            right = torch.stack([ahead[:, 1], -ahead[:, 0]], 1)
            directions = ahead[:, None] + rays[columns, None] * right[:, None]
            self.scene.veil.seed(origins, directions, hits.depths[:, columns], errors)

    def _poses(self, slots: Tensor) -> Tensor:
        return self._tensor(self.poses.at(self.footage.kept[slots.numpy()]))

    def _target(self, slots: Tensor, rows: Tensor) -> Tensor:
        """(3, h, B, W), from -1 to 1."""
        pixels = self.footage.frames[slots[:, None], rows.cpu()].to(self.device)
        return pixels.permute(3, 1, 0, 2).contiguous() / 127.5 - 1

    def _tensor(self, poses: Poses) -> Tensor:
        return torch.from_numpy(poses.table()).float().to(self.device)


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


def _unique(points: Floats) -> Floats:
    _, first = np.unique(points.round(4) @ np.array([1, 1j]), return_index=True)
    return points[first]
