"""Relocalisation of a rigid clip: keyframes propose poses, and the renderer verifies them."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.scene.renderer import Renderer, with_pitches
from worldclone.survey.geometry.ransac import propose
from worldclone.survey.geometry.se2 import SE2, Complex, Mask
from worldclone.survey.localization.aliases import AliasSearch
from worldclone.survey.localization.database import ErrorBaseline, KeyframeDatabase
from worldclone.survey.localization.hypotheses import (
    BLURRED,
    COARSE,
    FINAL,
    FINE,
    SAME_PLACE,
    HypothesisPool,
    Scales,
    pyramid_of,
)
from worldclone.survey.localization.template_search import TemplateSearch
from worldclone.survey.photometric.align import Hypotheses

MATCHES = 192
"""Shared among the frames of the context."""
LONE_MATCHES = 48
"""Of those, how many are each tried as a start if their agreement leads nowhere."""
WEAK_PROPOSAL = 0.25
"""A share of the best supported one's matches."""
SURE, FITTING = 1.8, 6.0
"""Multiples of the usual error: the search need not widen; the pose is probably right."""
SHARPNESS = 6
"""A place is less likely by this power of its error."""
LAST_UPDATES = 8
CONVERGED = 0.15
"""After a move of fewer steps, the pose is near enough to be polished."""
CLOSE_UP = 0.4
"""Up to this share of the usual depth, a wall is known by its pattern."""
CLOSE_UP_SPAN = 12
"""The most that the farthest close-up may exceed the nearest. Near walls take long to draw."""
PATTERN_MATCHES = 64
SCAN = np.append(
    np.linspace(-7, 7, 43),
    np.linspace(-2.5, 2.5, 11)
    + 1j * np.array([[-2], [-1.5], [-1], [-0.5], [0.5], [1], [1.5], [2]]),
)
"""Offsets along and across a wall, as multiples of the database's noise."""


def confidence(errors: Floats, misfit: float) -> Floats:
    """Of rival places, best first. `misfit` is the best one's error over the usual."""
    weights = (errors[0] / errors) ** SHARPNESS
    return weights / weights.sum() * fit_confidence(misfit)


def fit_confidence(misfit: float) -> float:
    """Of a pose without rivals."""
    return 1 / (1 + (misfit / FITTING) ** 4)


class Relocalizer:
    def __init__(
        self, renderer: Renderer, database: KeyframeDatabase, depth: float, usual: ErrorBaseline
    ) -> None:
        self.renderer, self.database, self.usual = renderer, database, usual
        self.scales = Scales(database.noise, depth, usual.plain / 3)
        self.norms = database.features.square().sum(1)
        self.pyramid, self.outline = pyramid_of(renderer), renderer.outline()
        self.aliases = AliasSearch(self.outline, database.noise / 3) if self.outline else None

    @cached_property
    def templates(self) -> TemplateSearch:
        assert self.outline
        ranges, _ = self._ahead(
            SE2.from_array(self.database.poses[:: 1 + len(self.database.poses) // 2048])
        )
        farthest = CLOSE_UP * self.scales.depth
        nearest = max(float(np.quantile(ranges, 0.005)), farthest / CLOSE_UP_SPAN)
        return TemplateSearch(self.renderer, self.outline, nearest, farthest)

    def locate(
        self,
        frames: Tensor,
        features: Tensor,
        local: SE2,
        pitches: Floats,
        guess: SE2 | None = None,
        rounds: int = 4,
    ) -> tuple[SE2, Floats]:
        """Frames (C, H, W, 3) at `local` poses → the starts (K,) that they may be counted from,
        best first, and the confidence in each. It falls if they fit badly or fit elsewhere too.

        A `guess` at the start that fits well spares the search. `rounds` bounds the last alignment.
        """
        _, fresh = np.unique(
            with_pitches(local.to_array(), pitches).round(4), axis=0, return_index=True
        )
        fresh.sort()
        # Corrections turn about the middle of the clip, where they disturb each other least.
        middle = SE2(local.position[fresh].mean(keepdims=True), np.zeros(1))
        local = middle.inverse().compose(local.take(fresh))
        pool = HypothesisPool(self.pyramid, self.scales, frames[fresh], local, pitches[fresh])

        usual, found = self.usual.error(pool.frames), None
        if guess is not None:
            found = self.scales.hypotheses(guess.compose(middle).to_array(), 0.1)
            found = found._replace(errors=pool.cost(FINE).errors(found.table))
        if found is None or found.errors[0] > SURE * usual:
            found = self._search(pool, features[fresh], usual)
        best = found.take(slice(1))
        for _ in range(rounds):
            before, best = best, pool.cost(FINAL).align(best, LAST_UPDATES)
            if self.scales.gaps(best.table, before.table).item() < CONVERGED:
                break
        exact = best.table
        if rounds:
            polished = pool.cost(FINAL).polish(best.table[0], best.deltas[0])[None]
            # Polishing compares no errors, so views without detail could lead it anywhere.
            exact = polished if self.scales.gaps(polished, exact).item() < SAME_PLACE else exact
        starts = SE2.from_array(np.vstack([exact, found.table[1:]]))
        return starts.compose(middle.inverse()), confidence(found.errors, best.errors[0] / usual)

    def find_aliases(self, frames: Tensor, poses: SE2, pitches: Floats) -> SE2:
        """(K,): the rigid motions that carry these frames' poses to places that show the like."""
        middle = SE2(poses.position.mean(keepdims=True), np.zeros(1))
        pool = HypothesisPool(
            self.pyramid, self.scales, frames, middle.inverse().compose(poses), pitches
        )
        pool.add_known(middle.to_array())
        self._add_aliases(pool)
        others = self.scales.gaps(pool.kept.table, middle.to_array())[:, 0] > SAME_PLACE
        return SE2.from_array(pool.kept.table[others]).compose(middle.inverse())

    def fits(self, frames: Tensor, poses: SE2, pitches: Floats) -> bool:
        cost = HypothesisPool(self.pyramid, self.scales, frames, poses, pitches).cost(FINE)
        return bool(cost.errors(np.zeros((1, 3)))[0] < FITTING * self.usual.error(frames))

    def _search(self, pool: HypothesisPool, features: Tensor, usual: float) -> Hypotheses:
        """The search widens while nothing fits well, and always ends with the aliases."""
        local = pool.local
        proposals, strong = self._propose(features, local)
        pool.add_rough(proposals[strong])
        if pool.error > SURE * usual:
            pool.refine()
        if pool.error > SURE * usual:
            # Frames of a near wall propose every wall like it, so the last try leaves them out.
            tries = pool.informative(FINAL), pool.informative(BLURRED)
            pool.add_rough(
                np.concatenate([self._propose(features[x], local.take(x))[0] for x in tries])
            )
        # The more frames there are, the less likely a wrong place fits them all fairly well.
        fair = min(SURE * np.sqrt(len(features)), FITTING) * usual
        if pool.error > fair:
            some = pool.informative(BLURRED)
            own, other = self._matches(features[some], local.take(some), LONE_MATCHES // len(some))
            pool.add_rough(other.compose(own.inverse()).to_array())
            pool.refine()
        if pool.error > fair:
            self._scan(pool)

        if self.outline:
            self._add_close_ups(pool, pool.error > FITTING * usual)
        self._add_aliases(pool)
        if pool.error > FITTING * usual:
            self._scan(pool)
        return pool.finalists()

    def _add_close_ups(self, pool: HypothesisPool, lost: bool) -> None:
        ranges, _ = self._ahead(SE2.from_array(pool.kept.table[:1]).compose(pool.local))
        if (ranges.min() if lost else ranges.max()) < CLOSE_UP * self.scales.depth:
            nearest = ranges.argmin(0, keepdims=True)
            views = SE2.from_array(self.templates.propose(pool.frames[nearest[0]], PATTERN_MATCHES))
            pool.add_many(views.compose(pool.local.take(nearest).inverse()).to_array())

    def _add_aliases(self, pool: HypothesisPool) -> None:
        if self.aliases:
            pool.add_many(self.aliases.of(pool.kept.table[0], pool.cost(COARSE)))

    def _scan(self, pool: HypothesisPool) -> None:
        """Try about the best guess, and farther along the wall beside it: a repeating texture traps
        the alignment near the true pose."""
        best = pool.kept.table[:1]
        _, normal = self._ahead(
            SE2.from_array(best).compose(pool.cost(BLURRED).local.take(slice(1)))
        )
        shifts = SE2(1j * normal * SCAN * self.database.noise, np.zeros(len(SCAN)))
        pool.add_many(best + shifts.to_array())

    def _propose(self, features: Tensor, local: SE2) -> tuple[Floats, Mask]:
        """Starts (K, 3), and which of them many matches support."""
        some = np.linspace(len(features) - 1, 0, min(len(features), 32)).astype(int)
        own, other = self._matches(features[some], local.take(some), min(MATCHES // len(some), 64))
        position, heading, support = propose(*own, *other, 2 * self.database.noise)
        return SE2(position, heading).to_array(), support >= WEAK_PROPOSAL * support[0]

    def _matches(self, features: Tensor, local: SE2, count: int) -> tuple[SE2, SE2]:
        """Each frame's pose `count` times, and those of the keyframes most like it."""
        distances = torch.addmm(self.norms, features, self.database.features.T, alpha=-2)
        nearest = distances.topk(min(count, len(self.norms)), largest=False).indices.cpu().numpy()
        frames = np.arange(len(nearest)).repeat(nearest.shape[1])
        return local.take(frames), SE2.from_array(self.database.poses[nearest.flatten()])

    def _ahead(self, poses: SE2) -> tuple[Floats, Complex]:
        """The range straight ahead of each pose, and the normal of the nearest surface in view."""
        ranges, _, normals, _ = self.pyramid[BLURRED.pixels].scan(poses.to_array())
        return ranges[:, ranges.shape[1] // 2], normals[np.arange(len(ranges)), ranges.argmin(1)]
