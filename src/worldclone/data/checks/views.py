"""What views that come twice say: of chance, of the number of maps, and of coverage."""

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

SAME_PLACE_DETAILS = 0.7
"""A distance between pictures, in what a slide by one pixel changes."""
SURE_GROUP, POSSIBLE_GROUP = (6, 50), (2, 20)
"""The fewest episodes, and shared views, of a group that proves a second map or may be one."""
SPLIT_SHARE, JOINED_SHARE = 0.06, 0.15
"""Of a group's shared views, those that it shares with the other group."""
MIN_LINKED_SHARE, MIN_JOINED_EPISODES = 0.05, 0.8
"""Shares of the telling views, and of the episodes."""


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


def check_single_map(views: Views) -> Finding:
    match, count = views.other_episode, views.episode[-1] + 1
    if count < 2:
        return Finding("cannot tell", "There is only one episode.")
    linked = views.telling & (match.distance < SAME_PLACE_DETAILS * views.detail)
    links = np.zeros((count, count))
    np.add.at(links, (views.episode[linked], views.episode[match.index[linked]]), 1)
    links += links.T
    joined = links.any(1)
    links = links[joined][:, joined]
    crossing, smaller = _weakest_cut(links, *SURE_GROUP)
    if crossing < SPLIT_SHARE:
        return Finding(
            "no",
            f"About {smaller} of {count} sampled episodes share almost no view with the others. "
            "They show another map, or a part of this one that no walk connects.",
        )
    seen = f"{joined.sum()} of {count} sampled episodes share views with others."
    overlap = linked.sum() > MIN_LINKED_SHARE * views.telling.sum()
    crossing, _ = _weakest_cut(links, *POSSIBLE_GROUP)
    if overlap and crossing > JOINED_SHARE and joined.mean() > MIN_JOINED_EPISODES:
        return Finding("yes", seen)
    return Finding("cannot tell", f"{seen} The overlap is small, as in a large map or in many.")


def _weakest_cut(links: NDArray[np.float64], episodes: int, views: int) -> tuple[float, int]:
    """The smallest conductance of a split into two such groups, and the smaller group's size."""
    if len(links) < 2 * episodes:
        return 1.0, 0
    degree = links.sum(1)
    scale = degree**-0.5
    # Two axes: where the groups share nothing at all, either may be the one that parts them.
    axes = np.linalg.eigh(links * scale * scale[:, None])[1][:, -2:] * scale[:, None]
    cuts = [(1.0, 0)]
    for order in np.argsort(axes, 0).T:
        for size in range(episodes, len(links) - episodes + 1):
            one, other = order[:size], order[size:]
            volume = min(degree[one].sum(), degree[other].sum())
            if volume >= 2 * views:
                cuts.append((links[one][:, other].sum() / volume, min(size, len(other))))
    return min(cuts)
