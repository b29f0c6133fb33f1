"""What views that come twice say: of chance and of coverage."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from worldclone.data.checks.finding import Finding
from worldclone.data.checks.motion import Values
from worldclone.data.checks.sample import Clip
from worldclone.data.frames import resize

SIDE_PIXELS = 16
BLOCK_ROWS = 1000
SAME_VISIT_STEPS = 50

SAME_VIEW_STEPS, OTHER_VIEW_STEPS = 0.02, 0.5
"""Distances between pictures, in what a typical step changes."""
MIN_REPEATS = 30
FEW_PARTINGS, MANY_PARTINGS = 0.05, 0.15


@dataclass(frozen=True)
class Match:
    """For each view, the nearest among those allowed. Without any, the distance is infinite."""

    index: NDArray[np.intp]
    distance: Values


class Views:
    """Every sampled frame that has a step after it, as a vector."""

    def __init__(self, clips: list[Clip]) -> None:
        small = [resize(c.frames.astype(np.uint8), (SIDE_PIXELS, SIDE_PIXELS)) for c in clips]
        before = np.concatenate([frames[:-1] for frames in small]).astype(np.float32)
        after = np.concatenate([frames[1:] for frames in small]).astype(np.float32)
        self.before, self.after = (
            (v - before.mean(0)).reshape(len(v), -1) for v in (before, after)
        )
        self.mean = before.mean(0)
        self.change = np.linalg.norm(self.after - self.before, axis=1)
        self.step = float(np.median(self.change[self.change > 0])) if self.change.any() else 0.0
        self.detail = np.linalg.norm(np.diff(before, axis=2).reshape(len(before), -1), axis=1)
        self.telling = self.detail > np.median(self.detail)
        """A bare wall looks the same everywhere, so only the more detailed half names a place."""
        self.episode = np.repeat(np.arange(len(clips)), [len(clip.actions) for clip in clips])
        actions = np.concatenate([clip.actions for clip in clips])
        self.action = np.unique(actions, axis=0, return_inverse=True)[1].ravel()
        self.same_action, self.other_episode, self.other_visit = self._matches()

    def _matches(self) -> list[Match]:
        order = np.arange(len(self.before))
        energy = np.square(self.before).sum(1)
        found = [Match(order.copy(), np.empty(len(order), np.float32)) for _ in range(3)]
        for start in range(0, len(order), BLOCK_ROWS):
            rows = order[start : start + BLOCK_ROWS]
            squares = energy[rows, None] + energy - 2 * self.before[rows] @ self.before.T
            elsewhere = self.episode[rows, None] != self.episode
            gap = np.abs(rows[:, None].astype(np.int32) - order.astype(np.int32))
            alike = (self.action[rows, None] == self.action) & (gap > 0)
            masks = alike, elsewhere, elsewhere | (gap > SAME_VISIT_STEPS)
            for match, allowed in zip(found, masks, strict=True):
                masked = np.where(allowed, squares, np.inf)
                match.index[rows] = masked.argmin(1)
                match.distance[rows] = np.sqrt(masked.min(1).clip(min=0))
        return found

    def revisited(self) -> float:
        """The share of views within a step of one from another visit."""
        return float(np.mean(self.other_visit.distance <= self.step))


def check_determinism(views: Views) -> Finding:
    match = views.same_action
    change = np.maximum(views.change, views.change[match.index])
    moves = change > OTHER_VIEW_STEPS * views.step
    repeats = views.telling & moves & (match.distance < SAME_VIEW_STEPS * views.step)
    if repeats.sum() < MIN_REPEATS:
        return Finding("cannot tell", "The same action is seldom taken twice from the same view.")
    apart = np.linalg.norm(views.after[repeats] - views.after[match.index[repeats]], axis=1)
    share = np.mean(apart > OTHER_VIEW_STEPS * change[repeats])
    seen = f"Of {repeats.sum():,} actions repeated from the same view, {share:.0%} led elsewhere."
    if share > MANY_PARTINGS:
        return Finding("no", f"{seen} The world has chance, or a hidden state such as momentum.")
    return Finding("yes" if share < FEW_PARTINGS else "cannot tell", seen)
