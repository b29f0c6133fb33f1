"""Fitting the pose decoder, and through it every frame's pose, for a walker with momentum.

Each round trains the decoder a little, moves all poses and walls at once, and then unbends the map.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from pydantic import PositiveInt
from scipy.ndimage import median_filter

from worldclone import progress
from worldclone.data.protocol import FAITHFUL_SHARE, RUNNING_FRAMES
from worldclone.models.parts import Config
from worldclone.models.scene.decoder import SceneDecoder
from worldclone.survey.bundle import adjust
from worldclone.survey.chain import Chain, Fixes, Jolts, bounded
from worldclone.survey.contacts import Body, Contacts, corners_of
from worldclone.survey.discovery import require_placed
from worldclone.survey.footprint import BLUR
from worldclone.survey.inertia import Gauge, Inertia
from worldclone.survey.outlines import untangled
from worldclone.survey.rectifying import Warp
from worldclone.survey.replay import replayed
from worldclone.survey.sightings import Sightings, probes_at, sightings, strip_fixes, view_depths
from worldclone.survey.walks import Poses
from worldclone.training.draft import Draft
from worldclone.training.scene import Phase, SceneTraining, Stage, fit_textures, train_round
from worldclone.training.walls import (
    WALL_TOLERANCE,
    bend,
    enclose,
    set_walls,
    span_textures,
    square_up,
)

ROWS = 8
PIECE_FRAMES = 128
PROBES = (0.03, 0.02)
"""The turn over which slopes are taken, with flat colours and with textures."""
SPREADS = (0.25, 0.025)
"""Of a free stride, in the first round and in the last ones."""
TIGHTENING = 0.8
REDRAW_ROUNDS = 2
"""The walls are redrawn with fewer corners this often."""
RESTARTS = (1 / 4, 1 / 2)
"""At these shares of the flat rounds, the walls start anew from the walked ground. At the same
shares of the textured rounds, if there are enough, the textures do."""
FEWEST_FOR_RESTARTS = 8
SQUARING, REPLAYING = 0.6, 0.8
"""Up to these shares of the textured rounds. The pictures have the last word."""
CLEAR_VIEW = 2.0
"""A frame that sees this many steps is seldom misplaced."""
ROUGH_WALLS = 0.015
"""The walls' tolerance until their last restart, in map units."""
HEIGHT_OUTPUT = 3
"""Of the decoder's shader."""
CARRY_ROUNDS = 3
"""The carry is fitted only after these, and the map is unbent by it."""
BENDS = 2
"""In each round."""
SOFTENING = 0.7
"""Noise in a picture's slopes passes for information, which would make every move too short."""
LOOSELY = np.array([0.3, 0.3, 0.1])
"""Steps that may differ this much from those found leave the poses to the pictures."""
TEAR = 2.0
"""A jolt of more steps than this is no wall's doing."""


class Tracking(Config):
    frames: PositiveInt
    """Of more, an even sample of legs is used once the first map stands."""
    flat_rounds: PositiveInt
    textured_rounds: PositiveInt
    steps: PositiveInt
    """Of the decoder's training, in each round."""


def track(draft: Draft, scene: SceneTraining, settings: Tracking) -> None:
    tracker = Tracker(draft)
    _track_flat(tracker, scene.flat, settings)
    _track_textured(tracker, scene.textured, settings)
    tracker.drop_strays()
    fit_textures(draft, scene, known=True)


def _track_flat(tracker: "Tracker", stage: Stage, settings: Tracking) -> None:
    draft, rounds = tracker.draft, settings.flat_rounds
    restarts = [int(share * rounds) for share in RESTARTS]
    square_up(draft, ROUGH_WALLS)
    with _even_heights(draft.scene):
        for index in range(rounds):
            if index in restarts:
                # Walls that were fitted to rough poses have knots which no gradient undoes.
                enclose(draft, max(0, draft.body.radius - BLUR), ROUGH_WALLS)
            elif index % REDRAW_ROUNDS == 1 and index < rounds - 2:
                _redraw(draft, ROUGH_WALLS if index < restarts[-1] else WALL_TOLERANCE)
            steps = settings.steps * (2 if index in (0, *restarts) else 1)
            train_round(draft, _short(stage, steps), 0, Phase.FLAT, False)
            tracker.round(detailed=False, squaring=index >= restarts[-1], replaying=True)


def _track_textured(tracker: "Tracker", stage: Stage, settings: Tracking) -> None:
    draft, rounds = tracker.draft, settings.textured_rounds
    restarts = [int(share * rounds) for share in RESTARTS if rounds >= FEWEST_FOR_RESTARTS]
    span_textures(draft)
    for index in range(rounds):
        if index in restarts:
            # Textures remember the errors of the poses that they were learned from.
            _redraw(draft, WALL_TOLERANCE)
            with torch.no_grad():
                for texture in (*draft.scene.textures, *draft.scene.planes):
                    texture.zero_()
        steps = settings.steps * (3 if index in (0, *restarts) else 1)
        train_round(draft, _short(stage, steps), 0, Phase.TEXTURED, False)
        tracker.round(
            detailed=True, squaring=index <= SQUARING * rounds, replaying=index < REPLAYING * rounds
        )


def _redraw(draft: Draft, tolerance: float) -> None:
    radius = (draft.body.radius + BLUR) / draft.scene.reach.item()
    set_walls(draft.scene, untangled(draft.scene.walls.rings(), radius), tolerance)


def measure_body(draft: Draft) -> None:
    """For poses that are known."""
    assert draft.inertia is not None
    jolts, walls = draft.inertia.jolts(draft.walks, draft.poses), corners_of(draft.scene)
    distances = Contacts(draft.poses, jolts, walls, Body()).distances[:, 0]
    hit = np.hypot(jolts[:, 0], jolts[:, 1]) > 0.1
    radius = float(np.median(np.append(distances[hit], distances.min())))
    contacts = Contacts(draft.poses, jolts, walls, Body(radius))
    draft.body = Body(radius, *contacts.friction(jolts, np.ones(len(jolts))))


class Tracker:
    def __init__(self, draft: Draft) -> None:
        self.draft, self.rounds, self.errors = draft, 0, np.zeros(0)

    @property
    def inertia(self) -> Inertia:
        assert self.draft.inertia is not None
        return self.draft.inertia

    @property
    def spread(self) -> float:
        return max(SPREADS[0] * TIGHTENING**self.rounds, SPREADS[1])

    @torch.no_grad()
    def round(self, detailed: bool, squaring: bool, replaying: bool) -> None:
        draft, seen = self.draft, self._look(detailed)
        self._learn(seen.fixes.summed(seen.frames, len(draft.walks)))
        contacts, walls = self._contacts(), corners_of(draft.scene)
        seen = Sightings.join([seen, contacts.sightings(self.spread)])
        change, moves = adjust(self._chain(contacts), seen, walls, squaring)
        draft.poses = draft.poses.moved(bounded(change))
        corners = torch.view_as_real(torch.from_numpy(walls[0] + moves))
        draft.scene.walls.carry_to(corners.float().to(draft.device) / draft.scene.reach)
        self._regauge(self.inertia.gauge(draft.walks))
        if self.rounds >= CARRY_ROUNDS:
            for _ in range(BENDS):
                chain = self._chain(self._contacts())
                bend(draft, Warp.of(chain, draft.poses.position, draft.scene.reach.item()))
            if replaying:
                self._replay()
        self.rounds += 1

    def drop_strays(self) -> None:
        """Cut out the stretches that are not drawn faithfully, and cut legs where torn."""
        draft, slots = self.draft, self.draft.slots()
        variance = draft.target(draft.slots(1000), draft.view(ROWS)).var(2).mean().item()
        errors = np.interp(np.arange(len(draft.walks)), draft.frames_in(slots), self.errors)
        jolts = Poses.of(self.inertia.jolts(draft.walks, draft.poses))
        torn = (np.abs(jolts.position) > TEAR) | (np.abs(jolts.heading) > TEAR / 4)
        draft.cut(median_filter(errors, RUNNING_FRAMES) < FAITHFUL_SHARE * variance, torn)
        require_placed(float(draft.usable().mean()))

    def _look(self, detailed: bool) -> Sightings:
        draft, parts, errors = self.draft, [], []
        # Other rows in each round, by the golden ratio.
        view = draft.view(ROWS, (0.5 + 0.618 * self.rounds) % 1)
        draw = draft.scene.drawing(view, detailed)
        for slots in progress.track(
            draft.slots().split(PIECE_FRAMES), f"tracking {self.rounds + 1}"
        ):
            frames = draft.frames_in(slots)
            poses, target = draft.poses.at(frames).table(), draft.target(slots, view)
            probes = probes_at(draft.scene, view, poses, PROBES[detailed])
            fixes, error = strip_fixes(draw, target.permute(2, 0, 1, 3), poses, probes)
            fixes = fixes._replace(information=SOFTENING * fixes.information)
            parts.append(sightings(draft.scene, view, frames, poses, fixes))
            errors.append(error)
        self.errors = np.concatenate(errors)
        return Sightings.join(parts)

    def _replay(self) -> None:
        draft, view = self.draft, self.draft.view(1)
        clear = view_depths(draft.scene, view, draft.poses.table()) > CLEAR_VIEW
        walls = corners_of(draft.scene)
        draft.poses = replayed(draft.walks, draft.poses, clear, self.inertia, walls, draft.body)

    def _learn(self, pictures: Fixes) -> None:
        """Fit the body and the inertia.

        Both follow the poses that the pictures alone would choose. Smoothed ones would echo them.
        """
        draft, walks, contacts = self.draft, self.draft.walks, self._contacts()
        loosely = Jolts(np.diag(LOOSELY**2), self.inertia.jolts(walks, draft.poses))
        shown = draft.poses.moved(Chain(walks, draft.poses, self.inertia, loosely).solve(pictures))
        jolts = self.inertia.jolts(walks, shown)
        # A radian counts as four steps.
        doubts = np.linalg.inv(pictures.information + np.diag([4, 4, 40])).diagonal(0, 1, 2)
        doubts, squares = (np.add.reduceat(x * (1, 1, 16), [0, 2], 1) for x in (doubts, jolts**2))
        doubts = doubts + np.roll(doubts, 1, 0) + np.roll(doubts, 2, 0) / 2 + 1e-3
        radius = contacts.radius(pictures) if self.rounds else draft.body.radius
        draft.body = Body(radius, *contacts.friction(jolts, 1 / doubts[:, 0]))

        free = contacts.freedom(self.spread)
        untwisted = free + (1 - free) / (1 + (draft.body.twist / 0.02) ** 4)
        weights = np.column_stack([free * np.roll(free, 1), untwisted]) / (doubts + squares)
        carry = self.inertia.carry if self.rounds < CARRY_ROUNDS else draft.poses.steps()
        fitted = Inertia.fit(walks, shown.steps(), weights, carry)
        draft.inertia = fitted.evened(walks, shown, untwisted)

    def _chain(self, contacts: Contacts) -> Chain:
        draft = self.draft
        return Chain(draft.walks, draft.poses, self.inertia, contacts.expected(self.spread))

    def _contacts(self) -> Contacts:
        draft = self.draft
        jolts = self.inertia.jolts(draft.walks, draft.poses)
        return Contacts(draft.poses, jolts, corners_of(draft.scene), draft.body)

    def _regauge(self, gauge: Gauge) -> None:
        """Keep the decoder's pictures as they are."""
        draft, camera = self.draft, self.draft.scene.camera
        draft.poses, draft.inertia = gauge(draft.poses), self.inertia.under(gauge, draft.walks)
        draft.motions = self.inertia.steady()
        mount = Poses.of(np.array([[*camera.offset.tolist(), camera.yaw.item()]]))
        ahead, left, yaw = gauge.shift.inverse().then(mount).table()[0]
        camera.offset.copy_(torch.tensor([ahead, left], dtype=torch.float32) / gauge.unit)
        camera.yaw.fill_(yaw)
        draft.scene.reach.div_(gauge.unit)
        draft.body = draft.body._replace(radius=draft.body.radius / gauge.unit)


def _short(stage: Stage, steps: int) -> Stage:
    schedule = stage.schedule.model_copy(update={"steps": steps, "warmup": min(10, steps)})
    return stage.model_copy(update={"schedule": schedule, "rounds": 1})


@contextmanager
def _even_heights(scene: SceneDecoder) -> Iterator[None]:
    """Walls of one height show their distance. A wall that may grow would hide a bent map."""
    hooks = []
    for weights in scene.shader[-1].parameters():
        mask = torch.ones_like(weights)
        mask[HEIGHT_OUTPUT] = 0
        weights.data.mul_(mask)
        hooks.append(weights.register_hook(mask.mul))
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
