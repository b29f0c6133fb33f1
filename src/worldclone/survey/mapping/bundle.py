"""One round of tracking: it moves all poses and walls at once, and learns the walker's physics."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import median_filter

from worldclone import progress
from worldclone.data.protocol import FAITHFUL_SHARE, RUNNING_FRAMES
from worldclone.survey.geometry.odometry import Poses
from worldclone.survey.initialization.initializer import require_placed
from worldclone.survey.mapping.deformation import Warp
from worldclone.survey.mapping.reconstruction import Draft
from worldclone.survey.mapping.replay import replayed
from worldclone.survey.mapping.schur import adjust
from worldclone.survey.mapping.walls import (
    bend,
)
from worldclone.survey.motion.contact_factors import Body, Contacts, corners_of
from worldclone.survey.motion.contact_step import Physics
from worldclone.survey.motion.linear import Gauge, Inertia
from worldclone.survey.motion.prior import Chain, Fixes, Jolts, bounded
from worldclone.survey.photometric.wall_factors import (
    CLEAR_VIEW,
    Sightings,
    probes_at,
    sightings,
    strip_fixes,
    view_depths,
)

ROWS = 8
PIECE_FRAMES = 128
SPREADS = (0.25, 0.025)
"""Of a free stride, in the first round and in the last ones."""
TIGHTENING = 0.8
CARRY_ROUNDS = 3
"""The carry is fitted only after these."""
BENDS = 2
"""In each round."""
SOFTENING = 0.7
"""Noise in a picture's slopes passes for information, which would make every move too short."""
FRICTION_GAIN = 1.6
"""Poses at a wall mostly echo the friction that they were found with, so its change is raised."""
LOOSELY = np.array([0.3, 0.3, 0.1])
"""Steps that may differ this much from those found leave the poses to the pictures."""
TEAR = 2.0
"""A jolt of more steps than this is no wall's doing."""


class Manner(NamedTuple):
    """Of one round."""

    detailed: bool
    rows: int
    probe: float
    """The turn over which slopes are taken."""
    bending: bool = True
    squaring: bool = True
    replaying: bool = True


# Until the walls are about right, inertia would push through those that it does not know of.
ROUGH = Manner(False, ROWS, 0.03, bending=False, squaring=False)
FLAT = Manner(False, ROWS, 0.03)
TEXTURED = Manner(True, ROWS, 0.02)
# The pictures have the last word.
FINE = Manner(True, 2 * ROWS, 0.01, squaring=False, replaying=False)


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
    def round(self, manner: Manner) -> None:
        draft, seen = self.draft, self._look(manner)
        self._learn(seen.fixes.summed(seen.frames, len(draft.walks)), manner.detailed)
        contacts, walls = self._contacts(), corners_of(draft.scene)
        seen = Sightings.join([seen, contacts.sightings(self.spread)])
        change, moves = adjust(self._chain(contacts), seen, walls, manner.squaring)
        draft.poses = draft.poses.moved(bounded(change))
        corners = torch.view_as_real(torch.from_numpy(walls[0] + moves))
        draft.scene.walls.carry_to(corners.float().to(draft.device) / draft.scene.reach)
        self._regauge(self.inertia.gauge(draft.walks))
        for _ in range(BENDS * manner.bending):
            chain = self._chain(self._contacts())
            bend(draft, Warp.of(chain, draft.poses.position, draft.scene.reach.item()))
        if manner.replaying and self.rounds >= CARRY_ROUNDS:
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

    def _look(self, manner: Manner) -> Sightings:
        draft, parts, errors = self.draft, [], []
        # Other rows in each round, by the golden ratio.
        view = draft.view(manner.rows, (0.5 + 0.618 * self.rounds) % 1)
        draw = draft.scene.drawing(view, manner.detailed)
        for slots in progress.track(
            draft.slots().split(PIECE_FRAMES), f"tracking {self.rounds + 1}"
        ):
            frames = draft.frames_in(slots)
            poses, target = draft.poses.at(frames).table(), draft.target(slots, view)
            probes = probes_at(draft.scene, view, poses, manner.probe)
            fixes, error = strip_fixes(draw, target.permute(2, 0, 1, 3), poses, probes)
            fixes = fixes._replace(information=SOFTENING * fixes.information)
            parts.append(sightings(draft.scene, view, frames, poses, fixes))
            errors.append(error)
        self.errors = np.concatenate(errors)
        return Sightings.join(parts)

    def _replay(self) -> None:
        draft, view = self.draft, self.draft.view(1)
        clear = view_depths(draft.scene, view, draft.poses.table()) > CLEAR_VIEW
        physics = Physics(self.inertia, corners_of(draft.scene), draft.body)
        draft.poses = replayed(draft.walks, draft.poses, clear, physics)

    def _learn(self, pictures: Fixes, detailed: bool) -> None:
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
        before = np.array(draft.body[1:])
        change = contacts.friction(jolts, 1 / doubts[:, 0]) - before
        grip, twist = before + change * (FRICTION_GAIN if detailed else 1)
        draft.body = Body(radius, float(np.clip(grip, 0, 1)), float(twist))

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
